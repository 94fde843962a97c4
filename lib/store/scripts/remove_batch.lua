-- Member: field. Element: what remove.lua returns for that field.
for i = 1, #keys do
  local key, field = keys[i], arguments[i + 3]
  local value = call('HGET', key, field)
  local count = type(value) == 'table' and value or call('HDEL', key, field)
  replies[i] = type(count) == 'table' and count or truncate_value(value)
end
return replies
