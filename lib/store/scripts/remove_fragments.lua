-- ARGV: the fields of heads that were just deleted. Removes their fragments, but for those of a value
-- that another client has written since.
local fragments = load_fragment_functions()
for _, field in ipairs(ARGV) do
  fragments.remove_after(field, fragments.count(redis.call('HGET', KEYS[1], field) or ''))
end
return 0
