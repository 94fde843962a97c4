-- ARGV: whether any entry has a TTL (2 if they are times), if-absent, then field, value and TTL for
-- each entry.
-- Returns whether a TTL promoted the bucket, and with if-absent whether each entry existed.
local command = ARGV[1] == '2' and 'HPEXPIREAT' or nil
local failure = ARGV[1] ~= '0' and check_field_expiry(command)
if failure then
  return failure
end
local reply, if_absent = { 0 }, ARGV[2] == '1'
for i = 3, #ARGV, 3 do
  -- Not HSETNX, which on Redis 6.2 promotes the bucket for a long value that it does not write.
  local kept = if_absent and redis.call('HEXISTS', KEYS[1], ARGV[i]) == 1
  if not kept then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
    if ARGV[i + 2] ~= '0' then
      reply[1] = reply[1] + set_field_expiry(ARGV[i], ARGV[i + 2], command)
    end
  end
  if if_absent then
    reply[#reply + 1] = kept and 1 or 0
  end
end
return reply
