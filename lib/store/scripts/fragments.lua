-- Goes in front of every script that may meet a value in fragments. lib/core/fragments.c is the
-- client's side.

--- Each call of a script creates its functions anew, so a call on short values is spared these.
---@return table
local function load_fragment_functions()
  local fragments = {}

  --- The number of fragments that follow a stored value; 0 unless it is a head.
  ---@param stored string
  ---@return integer
  function fragments.count(stored)
    local tag, count = stored:byte(1, 2)
    if tag == 0xF6 then
      tag, count = stored:byte(8, 9)
    end
    return tag == 0xFB and count or 0
  end

  --- The first 4 * word_count bytes of the SHA-1.
  ---@param input string
  ---@param word_count integer
  ---@return string
  local function compute_sha1(input, word_count)
    local hex = redis.sha1hex(input)
    local bytes = struct.pack('>I4I4', tonumber(hex:sub(1, 8), 16), tonumber(hex:sub(9, 16), 16))
    return bytes:sub(1, 4 * word_count)
  end

  ---@param stored string
  ---@return integer
  local function get_header_size(stored)
    return stored:byte(1) == 0xF6 and 7 or 0
  end

  ---@param field string
  ---@return boolean
  function fragments.is_fragment(field)
    return #field == 9 and field:byte(1) >= 0x80 and field:byte(1) < 0xC0
  end

  ---@param list string[] fields, or fields and values
  ---@param stride integer 1 or 2, accordingly
  ---@return integer
  function fragments.count_among(list, stride)
    local count = 0
    for i = 1, #list, stride do
      if #list[i] == 9 and fragments.is_fragment(list[i]) then
        count = count + 1
      end
    end
    return count
  end

  --- The number of fragments that a stored value needs; 0 if it fits one field or cannot be split.
  ---@param stored string
  ---@param fragment_size integer 0 for no fragments
  ---@return integer
  function fragments.count_needed(stored, fragment_size)
    local count = fragment_size > 0 and #stored > fragment_size
      and math.floor((#stored + 5) / fragment_size) or 0
    return count <= 63 and count or 0
  end

  ---@param field string
  ---@param stored string
  ---@param fragment_size integer 0 for no fragments
  function fragments.write(field, stored, fragment_size)
    local count = fragments.count_needed(stored, fragment_size)
    local arguments = { field, stored }
    if count > 0 then
      local id, header_size, offset = compute_sha1(field, 2), get_header_size(stored), fragment_size - 6
      arguments[2] = stored:sub(1, header_size) .. string.char(0xFB, count)
        .. compute_sha1(stored:sub(header_size + 1), 1) .. stored:sub(header_size + 1, offset)
      for i = 1, count do
        arguments[2 * i + 1] = string.char(0x80 + i) .. id
        arguments[2 * i + 2] = stored:sub(offset + 1, offset + fragment_size)
        offset = offset + fragment_size
      end
    end
    redis.call('HSET', KEYS[1], unpack(arguments))
  end

  --- The fields of the fragments that follow a stored value.
  ---@param field string
  ---@param stored string
  ---@return string[]
  function fragments.list_fields(field, stored)
    local fields, count = {}, math.min(fragments.count(stored), 63)
    local id = count > 0 and compute_sha1(field, 2)
    for i = 1, count do
      fields[i] = string.char(0x80 + i) .. id
    end
    return fields
  end

  --- The whole of the value that a field starts with, or nil if its fragments are damaged.
  ---@param field string
  ---@param head string
  ---@return string|nil
  function fragments.read(field, head)
    if fragments.count(head) == 0 then
      return head
    end
    local header_size = get_header_size(head)
    local parts = { head:sub(header_size + 7) }
    for i, fragment_field in ipairs(fragments.list_fields(field, head)) do
      parts[i + 1] = redis.call('HGET', KEYS[1], fragment_field) or ''
    end
    local body = table.concat(parts)
    if compute_sha1(body, 1) == head:sub(header_size + 3, header_size + 6) then
      return head:sub(1, header_size) .. body
    end
  end

  --- Removes a field's fragments, but for the first kept_count.
  ---@param field string
  ---@param kept_count integer
  function fragments.remove_after(field, kept_count)
    local id = compute_sha1(field, 2)
    for i = kept_count + 1, 63 do
      if redis.call('HDEL', KEYS[1], string.char(0x80 + i) .. id) == 0 then
        break
      end
    end
  end

  --- For an entry that is being removed, and whose field holds stored.
  ---@param field string
  ---@param stored string
  function fragments.remove(field, stored)
    if fragments.count(stored) > 0 then
      fragments.remove_after(field, 0)
    end
  end

  --- Removes the fragments that no head names. Returns how many it removed and kept.
  ---@param entries string[]|nil all the bucket's fields and values, if the caller has them
  ---@return integer
  ---@return integer
  function fragments.remove_unused(entries)
    entries = entries or redis.call('HSCAN', KEYS[1], 0, 'COUNT', 100000000)[2]
    local counts_by_id, fields = {}, {}
    for i = 1, #entries, 2 do
      local field = entries[i]
      if fragments.is_fragment(field) then
        fields[#fields + 1] = field
      elseif fragments.count(entries[i + 1]) > 0 then
        counts_by_id[compute_sha1(field, 2)] = fragments.count(entries[i + 1])
      end
    end
    local removed_count = 0
    for _, field in ipairs(fields) do
      if field:byte(1) - 0x80 > (counts_by_id[field:sub(2)] or -1) then
        removed_count = removed_count + redis.call('HDEL', KEYS[1], field)
      end
    end
    return removed_count, #fields - removed_count
  end

  return fragments
end
