-- Goes in front of every classic_ script.

--- Scripts do not roll back, so what would stop HPEXPIRE is found before any value is written.
---@param command string|nil HPEXPIREAT in place of HPEXPIRE
---@return table|nil failure
local function check_field_expiry(command)
  command = command or 'HPEXPIRE'
  local known, allowed = pcall(function()
    return redis.acl_check_cmd(command, KEYS[1], 1, 'FIELDS', 1, '')
  end)
  if not known then
    return { err = 'UNSUPPORTED this server has no field expiry (Redis 7.4, Valkey 9.0); '
      .. 'a compact store, in a new namespace, has expiry on any server' }
  elseif not allowed then
    return { err = 'NOPERM this user may not run ' .. command }
  end
end

---@param key string
---@return boolean
local function is_promoted(key)
  return redis.pcall('OBJECT', 'ENCODING', key) == 'hashtable'
end

--- Returns 1 if the TTL promoted the bucket, and otherwise 0.
---@param field string
---@param ttl_ms string
---@param command string|nil HPEXPIREAT, if ttl_ms is a time
---@param key string|nil in place of KEYS[1]
---@return integer
local function set_field_expiry(field, ttl_ms, command, key)
  key = key or KEYS[1]
  local was_promoted = is_promoted(key)
  redis.call(command or 'HPEXPIRE', key, ttl_ms, 'FIELDS', 1, field)
  return not was_promoted and is_promoted(key) and 1 or 0
end
