-- Writes a marker again as it is. WAIT covers only what its own connection wrote, and with that, all
-- that came before.
local marker = redis.call('GET', KEYS[1])
if marker then
  redis.call('SET', KEYS[1], marker)
end
return marker
