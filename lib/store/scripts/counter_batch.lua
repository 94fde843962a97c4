-- Goes after batch.lua, in the scripts that let the server add.

--- Returns the error, or the sum: as text if Lua has rounded it.
---@param key string
---@param field string
---@param delta string
---@return number|string|table
local function increment_field(key, field, delta)
  local sum = call('HINCRBY', key, field, delta)
  if type(sum) == 'table' or sum < 2 ^ 53 and sum > -2 ^ 53 then
    return sum
  end
  local text = call('HGET', key, field)
  return type(text) == 'table' and wrap_failure(text) or text
end
