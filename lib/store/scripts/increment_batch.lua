-- For counters without an expiry header, in both layouts. Option: whether the layout uses the
-- server's field expiry. Member: field, delta. Element: the sum, or nil for a new counter.

-- HINCRBY does not tell a new counter from one that was 0. HLEN does, without a scan of the bucket,
-- unless the user may not run it or it counts expired fields.
local uses_length = arguments[3] == '0'
  or not pcall(redis.acl_check_cmd, 'HPTTL', keys[1], 'FIELDS', 1, '')
for i = 1, #keys do
  local key, field, delta = keys[i], arguments[2 * i + 2], arguments[2 * i + 3]
  local length = uses_length and call('HLEN', key)
  uses_length = type(length) == 'number'
  local stored = uses_length or call('HGET', key, field)
  local sum = type(stored) == 'table' and stored or increment_field(key, field, delta)
  if type(sum) == 'table' then
    replies[i] = sum
  elseif uses_length then
    replies[i] = (sum + 0 ~= delta + 0 or call('HLEN', key) == length) and sum
  else
    replies[i] = stored and sum
  end
end
return replies
