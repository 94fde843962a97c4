-- Member: field, delta, the TTL for a new counter (not 0). Element: the sum, or nil for a new counter.
for i = 1, #keys do
  local key, field, delta = keys[i], arguments[3 * i + 1], arguments[3 * i + 2]
  local stored = call('HGET', key, field)
  if not stored then
    replies[i] = write_field(key, field, delta, arguments[3 * i + 3], false)
  else
    replies[i] = type(stored) == 'table' and stored or increment_field(key, field, delta)
  end
end
replies[#keys + 1] = promoted_count
return replies
