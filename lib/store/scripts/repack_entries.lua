-- ARGV: the fragment size, then for each entry its field, the whole value that was read and the one
-- to replace it. Both are empty for an entry that had expired. One that has changed since is left
-- alone. Returns how many it removed and replaced.
local fragments = load_fragment_functions()
local removed, replaced = 0, 0
begin_shrinking()
for i = 2, #ARGV, 3 do
  local field = ARGV[i]
  local stored = redis.call('HGET', KEYS[1], field)
  if stored and not is_retained(stored) then
    removed = removed + redis.call('HDEL', KEYS[1], field)
    fragments.remove(field, stored)
  elseif stored and stored ~= '' and fragments.read(field, stored) == ARGV[i + 1] then
    fragments.write(field, ARGV[i + 2], tonumber(ARGV[1]))
    replaced = replaced + 1
  end
end
return { removed, replaced }
