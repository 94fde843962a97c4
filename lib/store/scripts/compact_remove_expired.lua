-- ARGV: for each entry its field, and either '' or a whole stored value that needs a lost codebook.
-- Removes those that have expired, or that still have that value. Returns how many.
local fragments = load_fragment_functions()
local removed_count = 0
for i = 1, #ARGV, 2 do
  local field, unreadable = ARGV[i], ARGV[i + 1]
  local stored = redis.call('HGET', KEYS[1], field)
  if stored and (not is_retained(stored)
    or unreadable ~= '' and unreadable == fragments.read(field, stored)) then
    removed_count = removed_count + redis.call('HDEL', KEYS[1], field)
    fragments.remove(field, stored)
  end
end
return removed_count
