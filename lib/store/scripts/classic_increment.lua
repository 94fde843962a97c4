-- ARGV: field, delta, the TTL for a new counter.
-- Returns whether the counter existed, the sum as text, and whether the bucket was promoted.
local unsupported = ARGV[3] ~= '0' and check_field_expiry()
if unsupported then
  return unsupported
end
-- Not HEXISTS: add_to_field may need HGET after its write, when a refusal would be too late.
if not redis.call('HGET', KEYS[1], ARGV[1]) then
  -- HINCRBY would scan the bucket twice.
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
  return { 0, ARGV[2], ARGV[3] ~= '0' and set_field_expiry(ARGV[1], ARGV[3]) or 0 }
end
local sum, failure = add_to_field(ARGV[1], ARGV[2])
return failure or { 1, sum, 0 }
