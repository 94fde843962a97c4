-- Member: field, delta, the TTL for a new counter. Element: the sum, or nil for a new counter.
local find, format = string.find, string.format
for i = 1, #keys do
  local key, field, delta = keys[i], arguments[3 * i + 1], arguments[3 * i + 2]
  local stored = call('HGET', key, field)
  local is_error = type(stored) == 'table'
  local header_size = not is_error and get_live_header_size(stored)
  if is_error then
    replies[i] = stored
  elseif header_size then
    local header, digits = sub(stored, 1, header_size), sub(stored, header_size + 1)
    -- A sum of two numbers of 15 digits is exact in a double.
    if #digits <= 15 and #delta <= 15 and (find(digits, '^%-?[1-9]%d*$') or digits == '0') then
      local sum = digits + delta
      -- %d is faster, but has 32 bits on some servers.
      local text = format(sum < 2 ^ 31 and sum > -2 ^ 31 and '%d' or '%.0f', sum)
      replies[i] = finish_write(key, call('HSET', key, field, header .. text), sum)
    else
      replies[i] = NOT_RUN
    end
  else
    local value = headers[arguments[3 * i + 3]] .. delta
    replies[i] = finish_write(key, call('HSET', key, field, value), false)
  end
end
return replies
