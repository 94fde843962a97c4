-- Goes in front of the scripts that delete entries.

--- Shortens a long value to one byte more than MAX_SHORT_VALUE_SIZE of bucket_format_write.c.
---@param value string|false
---@return string|false
local function truncate_value(value)
  return value and #value > 257 and value:sub(1, 257) or value
end
