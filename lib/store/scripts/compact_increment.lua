-- ARGV: bucket TTL, field, delta, the TTL for a new counter; and for a long key, a new counter's body
-- and the fragment size.
-- Returns whether the counter existed, the sum as text, and 0 (no bucket is promoted for a TTL).
local field, delta, keyed_body = ARGV[2], ARGV[3], ARGV[5]
local fragments = keyed_body and load_fragment_functions()
local stored = redis.call('HGET', KEYS[1], field)
if not get_live_header_size(stored) then
  if fragments then
    fragments.write(field, make_header(ARGV[4]) .. keyed_body, tonumber(ARGV[6]))
  else
    redis.call('HSET', KEYS[1], field, make_header(ARGV[4]) .. delta)
  end
  renew_bucket()
  return { 0, delta, 0 }
end

-- HINCRBY needs the digits alone in the field. On anything else it fails, as it should.
local header = get_header(stored)
local digits, key_body
if fragments then
  local body = (fragments.read(field, stored) or ''):sub(#header + 1)
  local digit_count = (body:byte(1) or 0) - 0xE0
  if digit_count >= 1 and digit_count <= 20 then
    local last = 1 + math.ceil(digit_count / 2)
    digits = body:sub(2, last):gsub('.', function(byte)
      return string.format('%02x', byte:byte())
    end):sub(1, digit_count):gsub('a', '-')
    key_body = body:sub(last + 1)
  end
elseif header ~= '' then
  digits = stored:sub(#header + 1)
end
if digits then
  redis.call('HSET', KEYS[1], field, digits)
end

local sum, failure = add_to_field(field, delta)
if sum and key_body then
  local packed = (sum:gsub('%-', 'a') .. ('0'):rep(#sum % 2)):gsub('..', function(pair)
    return string.char(tonumber(pair, 16))
  end)
  fragments.write(field, header .. string.char(0xE0 + #sum) .. packed .. key_body, tonumber(ARGV[6]))
elseif digits then
  redis.call('HSET', KEYS[1], field, sum and header .. sum or stored)
end
renew_bucket()
return failure or { 1, sum, 0 }
