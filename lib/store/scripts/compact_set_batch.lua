-- Option: whether to write only if absent. Member: field, value, the fields and values of its
-- fragments, and the TTL for the value's expiry header.
-- Element: 1 if the option is set and the entry existed, and otherwise 0.
local counts, if_absent, first = arguments[2], arguments[3] == '1', 4
for i = 1, #keys do
  local key, field, last = keys[i], arguments[first], first + counts:byte(i) - 1
  local stored = if_absent and call('HGET', key, field)
  if not stored or type(stored) == 'string' and not get_live_header_size(stored) then
    local value = headers[arguments[last]] .. arguments[first + 1]
    replies[i] = finish_write(key, last == first + 2 and call('HSET', key, field, value)
      or call('HSET', key, field, value, unpack(arguments, first + 2, last - 1)), 0)
  else
    replies[i] = type(stored) == 'table' and stored or 1
  end
  first = last + 1
end
return replies
