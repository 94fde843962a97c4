-- KEYS: the metadata. ARGV: the lease's field, and its token. For compression also the new record, and
-- then the fields of the codebooks to remove. Does nothing, and returns 0, unless the token holds the lease.
local KEPT_RETIRED_COUNT = 8
if (redis.call('HGET', KEYS[1], ARGV[1]) or ''):match('^%x+') ~= ARGV[2] then
  return 0
end
redis.call('HDEL', KEYS[1], ARGV[1])
if ARGV[3] then
  redis.call('HSET', KEYS[1], 'compression', ARGV[3])
end
if not ARGV[4] then
  return 1
end

-- The value of a retired: field counts the removals, so that the oldest fields can be dropped.
local retired = {}
for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
  if field:match('^retired:') then
    retired[#retired + 1] = { field, tonumber(redis.call('HGET', KEYS[1], field)) or 0 }
  end
end
table.sort(retired, function(a, b) return a[2] > b[2] end)
for i = KEPT_RETIRED_COUNT + 1, #retired do
  redis.call('HDEL', KEYS[1], retired[i][1])
end
for i = 4, #ARGV do
  redis.call('HSET', KEYS[1], 'retired:' .. ARGV[i]:sub(-4), (retired[1] and retired[1][2] or 0) + i - 3)
  redis.call('HDEL', KEYS[1], ARGV[i])
end
return 1
