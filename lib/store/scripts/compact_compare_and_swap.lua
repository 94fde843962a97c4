-- ARGV: bucket TTL, field; a lease's token or '', the expected body, the expected expiry time or 0;
-- the kind of replacement, its TTL, whether that is a time, its body, and the fragment size.
-- With a token, the field must hold that lease. With an expiry time, the entry may have expired.
-- The kind is -1 for no replacement, 0 for a value, and otherwise that of a record.
-- Returns 1 if it replaced the field; otherwise 0, 0, and the whole value if that differs.
local field, token, kind = ARGV[2], ARGV[3], ARGV[6] + 0
local stored = redis.call('HGET', KEYS[1], field)
local whole = stored
if token ~= '' then
  local lease_kind, _, holder = parse_record(stored)
  if holder ~= token or lease_kind > AWAITED_LEASE then
    return { 0, 0, false }
  elseif kind > ABSENCE and lease_kind == LEASE then
    kind = -1
  end
else
  local header, failure = get_header(stored or ''), nil
  if ARGV[5] == '0' and not get_live_header_size(stored)
    or ARGV[5] ~= '0' and header ~= struct.pack('>BI6', 0xF6, ARGV[5] + 0) then
    return { 0, 0, false }
  end
  whole, failure = read_whole_value(field, stored)
  if not whole then
    return failure
  elseif whole:sub(#header + 1) ~= ARGV[4] then
    return { 0, 0, whole }
  end
end

local updated, fragment_size, fragments = '', ARGV[10] + 0, nil
if kind > 0 then
  updated = make_record(kind, ARGV[7], ARGV[9])
elseif kind == 0 then
  updated = (ARGV[8] == '1' and struct.pack('>BI6', 0xF6, ARGV[7] + 0) or make_header(ARGV[7])) .. ARGV[9]
end
if whole ~= stored or fragment_size > 0 and #updated > fragment_size then
  fragments = load_fragment_functions()
end
if kind < 0 then
  redis.call('HDEL', KEYS[1], field)
else
  if fragments then
    fragments.write(field, updated, fragment_size)
  else
    redis.call('HSET', KEYS[1], field, updated)
  end
  renew_bucket()
end
if whole ~= stored then
  -- An error must not hide the write. Unused fragments are harmless.
  pcall(fragments.remove_after, field, fragments.count_needed(updated, fragment_size))
end
return 1
