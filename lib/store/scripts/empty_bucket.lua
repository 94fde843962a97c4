-- ARGV: whether the format has fragments. Removes a compact bucket, and returns how many entries it
-- had. Unlike a bare UNLINK, it fails on the marker that a grow may just have put in its place.
local entry_count = redis.call('HLEN', KEYS[1])
if ARGV[1] == '1' then
  entry_count = entry_count - load_fragment_functions().count_among(redis.call('HKEYS', KEYS[1]), 1)
end
redis.call('UNLINK', KEYS[1])
return entry_count
