-- ARGV: HSCAN's cursor, and whether the format has fragments. Removes the expired entries from one
-- bounded part of the bucket, and with the first part the unused fragments.
-- Returns how many entries it removed and kept, the shortest TTL among those kept (0 for none), the
-- next cursor, how many fragments it removed as unused and kept, and the size of what it read.
local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 256)
local entries, expired, min_ttl_ms = page[2], {}, nil
local fragments = ARGV[2] == '1' and load_fragment_functions()
local entry_count, total_size, has_fragments = 0, 0, false
for i = 2, #entries, 2 do
  if fragments and #entries[i - 1] == 9 and fragments.is_fragment(entries[i - 1]) then
    has_fragments = true
    total_size = total_size + #entries[i]
  else
    local live, ttl_ms = is_retained(entries[i])
    entry_count = entry_count + 1
    total_size = total_size + #entries[i - 1] + #entries[i]
    if not live then
      expired[#expired + 1] = entries[i - 1]
      if fragments then
        fragments.remove(entries[i - 1], entries[i])
      end
    elseif ttl_ms and (not min_ttl_ms or ttl_ms < min_ttl_ms) then
      min_ttl_ms = ttl_ms
    end
  end
end
for first = 1, #expired, 1000 do
  redis.call('HDEL', KEYS[1], unpack(expired, first, math.min(first + 999, #expired)))
end
local unused_count, used_count = 0, 0
if has_fragments and ARGV[1] == '0' then
  unused_count, used_count = fragments.remove_unused(page[1] == '0' and entries or nil)
end
return { #expired, entry_count - #expired, min_ttl_ms or 0, page[1], unused_count, used_count, total_size }
