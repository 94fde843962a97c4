-- For a write to a bucket whose marker was evicted. ARGV: the fields written. KEYS: that bucket; then,
-- field by field, its bucket in each later count. Removes each field from all of those, so that no
-- client reads another value than the others. Returns 1 if a marker leads beyond them, and otherwise 0.
local depth, has_later_count = (#KEYS - 1) / #ARGV, 0

--- Returns whether the key is a marker.
---@param key string
---@param field string
---@return boolean
local function remove_field(key, field)
  local is_marker = type(redis.pcall('HGET', key, field)) == 'table'
  if not is_marker then
    redis.call('HDEL', key, field)
  end
  return is_marker
end

for i, field in ipairs(ARGV) do
  local is_marker = remove_field(KEYS[1], field)
  for key = 2 + (i - 1) * depth, 1 + i * depth do
    is_marker = remove_field(KEYS[key], field)
  end
  has_later_count = is_marker and 1 or has_later_count
end
return has_later_count
