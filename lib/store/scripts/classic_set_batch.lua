-- Option: whether to write only if absent. Member: field, value, TTL (not 0).
-- Element: 1 if the option is set and the entry existed, and otherwise 0.
for i = 1, #keys do
  local key, field = keys[i], arguments[3 * i + 1]
  local existed = arguments[3] == '1' and call('HEXISTS', key, field) or 0
  replies[i] = existed ~= 0 and existed
    or write_field(key, field, arguments[3 * i + 2], arguments[3 * i + 3], 0)
end
replies[#keys + 1] = promoted_count
return replies
