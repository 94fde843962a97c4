-- Goes after compact_batch.lua, in the scripts that change TTLs.

--- Option: the longest value that fits a packed field. Member: field, its new TTL (0 for none).
--- Element: the field's new value or its length, or nil if there is no entry.
---@param returns_values boolean
---@return table
local function replace_headers(returns_values)
  local max_size = arguments[3] + 0
  for i = 1, #keys do
    local key, field = keys[i], arguments[2 * i + 2]
    local stored = call('HGET', key, field)
    local is_error = type(stored) == 'table'
    local header_size = not is_error and get_live_header_size(stored)
    if header_size then
      local body = header_size == 0 and stored or sub(stored, 8)
      local updated = headers[arguments[2 * i + 3]] .. body
      -- The head of a split value needs its fragments.
      replies[i] = (#updated > max_size or returns_values and body:byte(1) == 0xFB) and NOT_RUN
        or finish_write(key, call('HSET', key, field, updated), returns_values and updated or #updated)
    else
      replies[i] = is_error and stored
    end
  end
  return replies
end
