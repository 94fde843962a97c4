-- KEYS: the metadata. ARGV: the lease's field, a token, a duration in milliseconds, and whether the
-- token must hold the lease already. Returns 1 if it holds it now, and otherwise 0.
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
local token, expiry_ms = (redis.call('HGET', KEYS[1], ARGV[1]) or ''):match('^(%x+) (%d+)$')
-- An expiry further ahead than one duration is from before the clock was set back.
local remaining_ms = token and expiry_ms - now_ms or 0
local is_free = ARGV[4] == '0' and (remaining_ms <= 0 or remaining_ms > tonumber(ARGV[3]))
if not (is_free or token == ARGV[2]) or not redis.call('HGET', KEYS[1], 'layout') then
  return 0
end
redis.call('HSET', KEYS[1], ARGV[1], string.format('%s %d', ARGV[2], now_ms + ARGV[3]))
return 1
