-- Goes after classic.lua and batch.lua. The element after the members' counts promoted buckets.
if check_field_expiry() then
  return NOT_RUN
end
local promoted_count = 0

--- Writes a field with a TTL. Returns reply, or the element for a failure.
---@param key string
---@param field string
---@param value string
---@param ttl_ms string
---@param reply any
---@return any
local function write_field(key, field, value, ttl_ms, reply)
  local hset_reply = call('HSET', key, field, value)
  if type(hset_reply) == 'table' then
    return hset_reply
  end
  local succeeded, result = pcall(set_field_expiry, field, ttl_ms, nil, key)
  if not succeeded then
    return wrap_failure(result)
  end
  promoted_count = promoted_count + result
  return reply
end
