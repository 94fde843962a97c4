-- ARGV: bucket TTL, field, a new token, the lease's TTL, the token that the caller waits for, whether
-- that lease is the caller's own, and either '' or a whole stored value that needs a lost codebook.
-- Returns 0, 0 and a live entry's whole value; or a record's kind, its TTL and its payload. The kind is
-- LEASE only if the caller now holds the lease.
local field, token, awaited_token = ARGV[2], ARGV[3], ARGV[5]
local stored = redis.call('HGET', KEYS[1], field)
local kind, ttl_ms, holder = parse_record(stored)
local is_lease = kind == LEASE or kind == AWAITED_LEASE
local new_kind = LEASE
if get_live_header_size(stored) then
  local whole, failure = read_whole_value(field, stored)
  if ARGV[7] == '' or whole ~= ARGV[7] then
    return whole and { 0, 0, whole } or failure
  end
elseif is_lease and ttl_ms > 0 then
  if kind == LEASE then
    redis.call('HSET', KEYS[1], field, make_record(AWAITED_LEASE, ttl_ms, holder))
    renew_bucket()
  end
  return { AWAITED_LEASE, ttl_ms, holder }
elseif is_lease then
  -- Nothing has written the field since the caller's earlier load began, so that may still be stored.
  if holder == awaited_token and ARGV[6] == '1' then
    token, new_kind = holder, kind
  end
elseif kind == ABSENCE and ttl_ms > 0 or kind and kind > ABSENCE and holder == awaited_token then
  return { kind, ttl_ms, stored:sub(16) }
end
redis.call('HSET', KEYS[1], field, make_record(new_kind, ARGV[4], token))
renew_bucket()
if stored and not kind then
  load_fragment_functions().remove(field, stored)
end
return { LEASE, ARGV[4] + 0, token }
