-- ARGV: field, TTL (0 to remove it). Returns whether it exists, and whether the bucket was promoted.
local failure = check_field_expiry()
if failure then
  return failure
end
-- HPEXPIRE would revive a field that has expired and is not yet purged.
local ttl_ms = redis.call('HPTTL', KEYS[1], 'FIELDS', 1, ARGV[1])[1]
if ttl_ms == -2 or ttl_ms == 0 then
  return { 0, 0 }
elseif ARGV[2] == '0' then
  redis.call('HPERSIST', KEYS[1], 'FIELDS', 1, ARGV[1])
  return { 1, 0 }
end
return { 1, set_field_expiry(ARGV[1], ARGV[2]) }
