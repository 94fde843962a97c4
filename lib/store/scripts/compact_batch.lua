-- Goes after compact.lua and batch.lua.
if not pcall(get_time_ms) then
  return NOT_RUN
end
local bucket_ttl_ms, sub = arguments[1], string.sub

-- The expiry header for each TTL.
local headers = setmetatable({}, {
  __index = function(known_headers, ttl_ms)
    known_headers[ttl_ms] = make_header(ttl_ms)
    return known_headers[ttl_ms]
  end,
})

--- Renews a cache's bucket after an HSET. Returns reply, or the element for a failure.
---@param key string
---@param hset_reply integer|table
---@param reply any
---@return any
local function finish_write(key, hset_reply, reply)
  if type(hset_reply) == 'table' then
    return hset_reply
  end
  local renewal = bucket_ttl_ms ~= '0' and call('PEXPIRE', key, bucket_ttl_ms)
  return type(renewal) == 'table' and wrap_failure(renewal) or reply
end
