-- KEYS: the bucket, then its children. ARGV: the marker; how many fields each child gets; then those
-- fields, child by child; and whether the format has fragments.
-- Returns the number of entries moved, or -1 if the bucket holds a field that is not listed. Fails
-- with WRONGTYPE on a marker.
local entries = redis.call('HGETALL', KEYS[1])
local values = {}
for i = 1, #entries, 2 do
  values[entries[i]] = entries[i + 1]
end

local shares, first, found = {}, #KEYS + 1, 0
for child = 2, #KEYS do
  local share, size, last = {}, 0, first + ARGV[child] - 1
  for i = first, last do
    local value = values[ARGV[i]]
    if value then
      share[size + 1], share[size + 2], size = ARGV[i], value, size + 2
    end
  end
  shares[child], first, found = share, last + 1, found + size
end
if found ~= #entries then
  return -1
end

-- A full server refuses only a script's first write, and never an UNLINK.
redis.call('SET', KEYS[2], '')
-- The children may hold part of a copy that failed.
redis.call('UNLINK', unpack(KEYS, 2))
local ttl_ms = redis.call('PTTL', KEYS[1])
for child = 2, #KEYS do
  local share = shares[child]
  for i = 1, #share, 512 do
    redis.call('HSET', KEYS[child], unpack(share, i, math.min(i + 511, #share)))
  end
  if ttl_ms >= 0 and #share > 0 then
    redis.call('PEXPIRE', KEYS[child], string.format('%d', math.max(ttl_ms, 1)))
  end
end
-- Last, since a script does not roll back.
redis.call('SET', KEYS[1], ARGV[1])
return #entries / 2 - (ARGV[#ARGV] == '1' and load_fragment_functions().count_among(entries, 2) or 0)
