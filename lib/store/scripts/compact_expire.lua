-- ARGV: bucket TTL, field, its new TTL (0 for none), the fragment size; and if there is one, the
-- longest value allowed. Returns whether the entry exists, and the new length of its field's value.
local stored = redis.call('HGET', KEYS[1], ARGV[2])
if not get_live_header_size(stored) then
  return { 0, 0 }
end
return { 1, replace_header(ARGV[2], stored, ARGV[3], ARGV[4] + 0, ARGV[5]) }
