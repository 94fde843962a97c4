-- ARGV: bucket TTL, mode, TTL, then fields and values. In mode 0 they are written as they are. Any
-- other mode writes whole values if absent; above 1, it is the size of their fragments. A TTL other
-- than 0 is for a single entry, whose value has no expiry header yet.
-- Returns 0 (no bucket is promoted for a TTL), and if absent whether each entry existed.
local reply = { 0 }
if ARGV[3] ~= '0' then
  ARGV[5] = make_header(ARGV[3]) .. ARGV[5]
end
local fields_and_values, first = ARGV, 4
if ARGV[2] ~= '0' then
  local fragment_size, fields, size = ARGV[2] + 0, {}, 0
  for i = 4, #ARGV, 2 do
    fields[i / 2 - 1] = ARGV[i]
  end
  -- The user need not be allowed HMGET. After any error, HGET raises the one that counts.
  local values = #fields > 1 and redis.pcall('HMGET', KEYS[1], unpack(fields)) or {}
  fields_and_values, first = {}, 1
  for i, field in ipairs(fields) do
    local value, stored = ARGV[2 * i + 3], values[i]
    if stored == nil then
      stored = redis.call('HGET', KEYS[1], field)
    end
    local existed = get_live_header_size(stored)
    if not existed and fragment_size > 1 and #value > fragment_size then
      load_fragment_functions().write(field, value, fragment_size)
    elseif not existed then
      fields_and_values[size + 1], fields_and_values[size + 2], size = field, value, size + 2
    end
    reply[i + 1] = existed and 1 or 0
  end
end
-- In chunks that Lua's stack can hold.
for i = first, #fields_and_values, 2000 do
  redis.call('HSET', KEYS[1], unpack(fields_and_values, i, math.min(#fields_and_values, i + 1999)))
end
renew_bucket()
return reply
