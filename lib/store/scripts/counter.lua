-- Goes in front of both increment scripts.

--- Lua would round a sum above 2^53, so the server adds, and one that large is read back as text.
---@param field string
---@param delta string
---@return string|nil sum
---@return table|nil failure
local function add_to_field(field, delta)
  local reply = redis.pcall('HINCRBY', KEYS[1], field, delta)
  if type(reply) ~= 'table' then
    return math.abs(reply) < 2 ^ 53 and string.format('%.0f', reply)
      or redis.call('HGET', KEYS[1], field)
  elseif reply.err:find('not an integer') or reply.err:find('overflow') then
    return nil, { err = 'NOTACOUNTER the value is not a 64-bit integer, or the sum would not be' }
  end
  -- Redis 6.2 puts a line number before the word that gives the status.
  return nil, { err = (reply.err:gsub('^@user_script: %d+: %-?', '')) }
end
