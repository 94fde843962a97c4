-- Member: field, the new body, the expected body, TTL. Element: 1. Only a match is run.
for i = 1, #keys do
  local key, field = keys[i], arguments[4 * i]
  local stored = call('HGET', key, field)
  local is_error = type(stored) == 'table'
  local header_size = not is_error and get_live_header_size(stored)
  if is_error then
    replies[i] = stored
  elseif header_size and sub(stored, header_size + 1) == arguments[4 * i + 2] then
    local value = headers[arguments[4 * i + 3]] .. arguments[4 * i + 1]
    replies[i] = finish_write(key, call('HSET', key, field, value), 1)
  else
    replies[i] = NOT_RUN
  end
end
return replies
