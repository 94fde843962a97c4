#!lua flags=no-writes
-- The flag lets it run while writes are paused, as in a failover.
-- Finds out, without writing, what this server and user allow. Returns an enum delete_method, whether
-- RESTORE may be used, and whether transactions may. Before Redis 7.0 it fails, which counts as 0 for all.

--- Whether the server knows the command, and whether this user may run it.
---@param command string
---@return boolean known
---@return boolean allowed
local function probe(command, ...)
  local known, allowed = pcall(redis.acl_check_cmd, command, ...)
  return known, known and allowed
end

local key = KEYS[1]
local delete_method = select(2, probe('HGETDEL', key, 'FIELDS', 1, '')) and 2
  or probe('HPEXPIRE', key, 1, 'FIELDS', 1, '') and 1 or 0
local allows_transactions = select(2, probe('MULTI')) and select(2, probe('EXEC'))
return { delete_method, select(2, probe('RESTORE', key, 0, '')) and 1 or 0, allows_transactions and 1 or 0 }
