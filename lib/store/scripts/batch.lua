-- Goes in front of every _batch script. Such a script runs one operation for each of its KEYS, the
-- members, and implements only the common case.
-- ARGV: bucket TTL, a byte for each member with its argument count, an option, and from index 4 the
-- members' arguments.
-- Returns an element for each member, or none if no member has run. An error or NOT_RUN means that
-- the member has changed nothing. An array of one error means that it failed after a write.
-- A raised error would discard the results of the earlier members, so no call may raise one.
local keys, arguments, call, type = KEYS, ARGV, redis.pcall, type
local replies, NOT_RUN = {}, {}

--- The element of a member that failed after a write.
---@param failure table|string
---@return table
local function wrap_failure(failure)
  -- Redis 6.2 puts a line number before the word that gives the status.
  return { { err = ((failure.err or failure):gsub('^@user_script: %d+: %-?', '')) } }
end
