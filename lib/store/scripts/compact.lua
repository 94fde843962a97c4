-- Goes in front of every script that reads or writes expiry headers.
local unpack_struct, time_ms = struct.unpack, nil

--- The server's time, read at most once.
---@return number
local function get_time_ms()
  if not time_ms then
    local time = redis.call('TIME')
    time_ms = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return time_ms
end

--- The expiry header that a stored value starts with, or ''.
---@param stored string
---@return string
local function get_header(stored)
  return stored:byte(1) == 0xF6 and #stored >= 7 and stored:sub(1, 7) or ''
end

--- The header for a TTL that starts now; '' for '0'.
---@param ttl_ms string
---@return string
local function make_header(ttl_ms)
  return ttl_ms == '0' and '' or struct.pack('>BI6', 0xF6, get_time_ms() + ttl_ms)
end

--- A damaged header counts as live, so that a read reports it.
---@param stored string|false
---@return integer|false header_size false if the entry is absent or has expired
---@return number|nil expires_at_ms nil if it has no TTL
local function get_live_header_size(stored)
  if not stored or #stored < 7 then
    return stored and 0
  end
  local tag, expires_at_ms = unpack_struct('>BI6', stored)
  if tag ~= 0xF6 or expires_at_ms == 0 then
    return tag == 0xF6 and 7 or 0
  end
  return expires_at_ms > (time_ms or get_time_ms()) and 7, expires_at_ms
end

--- In a cache, ARGV[1] is the TTL that every write gives its bucket; elsewhere it is 0.
local function renew_bucket()
  if ARGV[1] ~= '0' then
    redis.call('PEXPIRE', KEYS[1], ARGV[1])
  end
end
