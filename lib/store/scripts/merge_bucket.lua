-- Merges a bucket whose children may hold entries, or be markers. ARGV: the marker, whether the format
-- has fragments, then each entry's field. KEYS: the bucket; then, entry by entry, its bucket in each
-- later count. An entry goes to the first of those that is no marker, unless that holds it already.
-- Returns 0, -1 if the bucket holds an entry that is not listed, or -2 if an entry has only markers.
-- Fails with WRONGTYPE on a marker.
local entries = redis.call('HGETALL', KEYS[1])
local fragments = ARGV[2] == '1' and load_fragment_functions()
local depth, first_keys = (#KEYS - 1) / (#ARGV - 2), {}
for i = 3, #ARGV do
  first_keys[ARGV[i]] = 2 + (i - 3) * depth
end

local values, targets, is_present = {}, {}, {}
for i = 1, #entries, 2 do
  local field = entries[i]
  values[field] = entries[i + 1]
  if not (fragments and fragments.is_fragment(field)) then
    local first = first_keys[field]
    if not first then
      return -1
    end
    for key = first, first + depth - 1 do
      local reply = redis.pcall('HGET', KEYS[key], field)
      if type(reply) ~= 'table' then
        targets[i], is_present[i] = KEYS[key], reply ~= false
        break
      end
    end
    if not targets[i] then
      return -2
    end
  end
end

local ttl_ms = redis.call('PTTL', KEYS[1])
for i = 1, #entries, 2 do
  local target = targets[i]
  if target and not is_present[i] then
    -- They replace any unused fragments that the target has of this key.
    for _, field in ipairs(fragments and fragments.list_fields(entries[i], entries[i + 1]) or {}) do
      redis.call('HSET', target, field, values[field] or '')
    end
    redis.call('HSET', target, entries[i], entries[i + 1])
  end
  if target and ttl_ms >= 0 and redis.call('PTTL', target) < math.max(ttl_ms, 1) then
    redis.call('PEXPIRE', target, string.format('%d', math.max(ttl_ms, 1)))
  end
end
-- Last, since a script does not roll back.
redis.call('SET', KEYS[1], ARGV[1])
return 0
