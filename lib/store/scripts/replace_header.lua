-- Follows compact.lua and fragments.lua in the scripts that change a TTL.

--- Gives a live entry a TTL, unless its field's value would be longer than max_size. Returns that length.
---@param field string
---@param stored string
---@param ttl_ms string '0' for none
---@param fragment_size integer
---@param max_size string|nil
---@return integer
local function replace_header(field, stored, ttl_ms, fragment_size, max_size)
  local header = make_header(ttl_ms)
  local body_start = #get_header(stored) + 1
  local updated = header .. stored:sub(body_start)
  local size, fragments = #updated, nil

  -- If it is the header that takes the value past the limit, the value is split afresh.
  if size > fragment_size and #stored <= fragment_size then
    fragments = load_fragment_functions()
    local whole = fragments.read(field, stored)
    if whole then
      updated = header .. whole:sub(body_start)
      size = fragments.count_needed(updated, fragment_size) > 0 and fragment_size or #updated
    else
      fragments = nil
    end
  end

  if not max_size or size <= tonumber(max_size) then
    if fragments then
      fragments.write(field, updated, fragment_size)
    else
      redis.call('HSET', KEYS[1], field, updated)
    end
    renew_bucket()
  end
  return size
end
