-- Precedes the HSETs of a cache's transaction, and gives each of their buckets its TTL.
-- KEYS: the bucket of each member. ARGV: bucket TTL, and the members' fields, each after two bytes
-- with its size. Returns the number of buckets that had no TTL, or did not exist.
local keys, call, ttl_ms = KEYS, redis.call, ARGV[1]
local count, field_count, offset, field = 0, 0, 1, nil
for i = 1, #keys do
  -- XX spares a marker, which has no TTL.
  if call('PEXPIRE', keys[i], ttl_ms, 'XX') == 0 then
    while field_count < i do
      field, offset = struct.unpack('>I2c0', ARGV[2], offset)
      field_count = field_count + 1
    end
    -- An expired entry, which the member's HSET replaces.
    local reply = redis.pcall('HSET', keys[i], field, '\246\0\0\0\0\0\1')
    if type(reply) == 'number' then
      call('PEXPIRE', keys[i], ttl_ms)
    elseif not reply.err:find('WRONGTYPE') then
      return reply
    end
    count = count + 1
  end
end
return count
