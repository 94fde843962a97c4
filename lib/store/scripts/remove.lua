-- ARGV: fields. Returns the start of each value, or nil: HDEL alone tells neither which fields
-- it removed nor whether they had expired. A lone field, which is the hot case, gets no table.
if #ARGV == 1 then
  local value = redis.call('HGET', KEYS[1], ARGV[1])
  redis.call('HDEL', KEYS[1], ARGV[1])
  return truncate_value(value)
end
local values = redis.call('HMGET', KEYS[1], unpack(ARGV))
redis.call('HDEL', KEYS[1], unpack(ARGV))
for i = 1, #values do
  values[i] = truncate_value(values[i])
end
return values
