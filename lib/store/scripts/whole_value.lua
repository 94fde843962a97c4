-- Follows fragments.lua in the scripts that return a value.

--- The stored value with its fragments joined; or nil and the reply for damaged fragments.
---@param field string
---@param stored string
---@return string|nil
---@return table|nil failure
local function read_whole_value(field, stored)
  if stored:byte(stored:byte(1) == 0xF6 and 8 or 1) ~= 0xFB then
    return stored
  end
  return load_fragment_functions().read(field, stored),
    { err = 'CORRUPT a fragment of the stored value is missing or damaged' }
end
