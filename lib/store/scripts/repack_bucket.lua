-- ARGV: the most entries, and the longest field or value, of a listpack; and whether the bucket may
-- hold unused fragments.
-- Returns 1 if it repacked the bucket, and 1 if the bucket is still promoted.

---@return boolean
local function is_template()
  return string.sub(redis.call('OBJECT', 'ENCODING', KEYS[1]) or '', 1, 9) == 'template-'
end

---@return boolean
local function is_promoted()
  return redis.call('OBJECT', 'ENCODING', KEYS[1]) == 'hashtable' or is_template()
end

---@return boolean
local function fits()
  if redis.call('HLEN', KEYS[1]) > tonumber(ARGV[1]) then
    return false
  end
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    if math.max(#field, redis.call('HSTRLEN', KEYS[1], field)) > tonumber(ARGV[2]) then
      return false
    end
  end
  return true
end

--- RESTORE chooses the encoding afresh and keeps field TTLs. Being one command, it cannot fail
--- halfway, as DEL and HSET could.
---@param ttl_ms number
local function restore(ttl_ms)
  redis.call('RESTORE', KEYS[1], string.format('%d', ttl_ms), redis.call('DUMP', KEYS[1]), 'REPLACE')
end

--- Calls command on the bucket with all of arguments, in chunks that Lua's stack can hold.
---@param command string
---@param arguments string[]
local function call_in_chunks(command, arguments)
  for first = 1, #arguments, 1000 do
    redis.call(command, KEYS[1], unpack(arguments, first, math.min(first + 999, #arguments)))
  end
end

--- RESTORE keeps a template encoding, so such a hash is written again. It has no field TTLs.
local function rewrite_fields()
  local fields, pairs_list = redis.call('HKEYS', KEYS[1]), {}
  for i, field in ipairs(fields) do
    pairs_list[2 * i - 1], pairs_list[2 * i] = field, redis.call('HGET', KEYS[1], field)
  end
  -- If the ACL denies HSET, the script must fail before it deletes anything.
  redis.call('HSET', KEYS[1], pairs_list[1], pairs_list[2])
  call_in_chunks('HDEL', fields)
  call_in_chunks('HSET', pairs_list)
end

if ARGV[3] == '1' then
  load_fragment_functions().remove_unused()
end
if not is_promoted() then
  return { 0, 0 }
elseif not fits() then
  return { 0, 1 }
end
local ttl_ms = redis.call('PTTL', KEYS[1])
ttl_ms = ttl_ms < 0 and 0 or math.max(ttl_ms, 1)
begin_shrinking()
restore(ttl_ms)
if is_template() then
  rewrite_fields()
  restore(ttl_ms) -- sets the bucket's TTL again
end
return is_promoted() and { 0, 1 } or { 1, 0 }
