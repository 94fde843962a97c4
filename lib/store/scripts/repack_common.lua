-- Goes in front of every repack_ script.

--- A server at maxmemory refuses HSET and RESTORE only until a script has made its first write.
--- These scripts free memory, and are needed most just then, so they begin with a write that
--- changes nothing.
local function begin_shrinking()
  local absent = 'absent'
  while redis.call('HEXISTS', KEYS[1], absent) == 1 do
    absent = absent .. '.'
  end
  redis.call('HDEL', KEYS[1], absent)
end
