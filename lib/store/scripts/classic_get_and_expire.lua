-- ARGV: field, TTL. Returns whether the entry exists, whether the bucket was promoted, and the value.
local failure = check_field_expiry()
if failure then
  return failure
end
local value = redis.call('HGET', KEYS[1], ARGV[1])
return value and { 1, set_field_expiry(ARGV[1], ARGV[2]), value } or { 0, 0, false }
