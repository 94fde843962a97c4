-- Follows compact.lua in every script that writes a load's records, or removes expired entries.
-- lib/core/load_record.h is the client's side.
local RECORD_PREFIX = '\246\0\0\0\0\0\1\245'
local LEASE, AWAITED_LEASE, ABSENCE = 1, 2, 3

--- Returns nothing unless the stored value is a record.
---@param stored string|false
---@return integer|nil kind
---@return number|nil ttl_ms
---@return string|nil token
local function parse_record(stored)
  if stored and #stored >= 15 and stored:sub(1, 8) == RECORD_PREFIX and stored:byte(9) < 0x80 then
    return stored:byte(9), struct.unpack('>I6', stored, 10) - get_time_ms(), stored:sub(16, 23)
  end
end

---@param kind integer
---@param ttl_ms string|number
---@param payload string
---@return string
local function make_record(kind, ttl_ms, payload)
  return RECORD_PREFIX .. struct.pack('>BI6', kind, get_time_ms() + ttl_ms) .. payload
end

--- Whether it is a live entry, or a record before its deadline.
---@param stored string
---@return boolean
---@return number|nil ttl_ms
local function is_retained(stored)
  local header_size, expires_at_ms = get_live_header_size(stored)
  if header_size then
    return true, expires_at_ms and expires_at_ms - get_time_ms()
  end
  local ttl_ms = select(2, parse_record(stored)) or 0
  return ttl_ms > 0, ttl_ms
end
