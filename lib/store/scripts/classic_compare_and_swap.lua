-- ARGV: field, the expected value; and unless the entry is to be deleted, the new value, its TTL, and
-- whether that is a time.
-- Returns whether it replaced the field, whether a TTL promoted the bucket, and the value if that differs.
local has_ttl, command = ARGV[3] and ARGV[4] ~= '0', ARGV[5] == '1' and 'HPEXPIREAT' or nil
local failure = has_ttl and check_field_expiry(command)
if failure then
  return failure
end
local value = redis.call('HGET', KEYS[1], ARGV[1])
if value ~= ARGV[2] then
  return { 0, 0, value }
elseif ARGV[3] then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
else
  redis.call('HDEL', KEYS[1], ARGV[1])
end
return { 1, has_ttl and set_field_expiry(ARGV[1], ARGV[4], command) or 0, false }
