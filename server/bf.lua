-- A scalable Bloom filter in the string KEYS[1]. ARGV[1] is the action.
--
-- The format, version 1, is big-endian:
--   header: "TCBF", version (1 byte), expansion (4; 0 for none), layers (4)
--   layer:  error rate (double), capacity (4), items (4), bytes (4), hashes (2), then its bitmap
-- An item is the first 12 bytes of its SHA-256, as two numbers that give its bits by enhanced double hashing.
local key, action = KEYS[1], ARGV[1]
local HEADER, HEADER_SIZE, LAYER, LAYER_SIZE = '>c4BI4I4', 13, '>dI4I4I4H', 22
local WRONGTYPE = 'WRONGTYPE Operation against a key holding the wrong kind of value'
if action == 'refuse' then return {err = ARGV[2]} end
-- Booleans then reach a RESP3 client as such, and a RESP2 client as 1 and 0.
redis.setresp(3)

local layers, expansion, size = {}, 2, HEADER_SIZE

local function save(l)
  redis.call('SETRANGE', key, l.at, struct.pack(LAYER, l.rate, l.capacity, l.items, l.bytes, l.hashes))
end

local function append(l)
  l.at, l.first, l.bits = size, (size + LAYER_SIZE) * 8, l.bytes * 8
  layers[#layers + 1], size = l, size + LAYER_SIZE + l.bytes
end

-- grow reports false if the filter would no longer fit a string.
local function grow(rate, capacity)
  local hashes = -math.log(rate) / math.log(2)
  local bytes = math.ceil(capacity * hashes / math.log(2) / 64) * 8
  if capacity >= 2 ^ 32 or size + LAYER_SIZE + bytes > 2 ^ 29 then return false end
  redis.call('SETRANGE', key, size + LAYER_SIZE + bytes - 1, '\0')
  append({rate = rate, capacity = capacity, items = 0, bytes = bytes, hashes = math.ceil(hashes)})
  save(layers[#layers])
  redis.call('SETRANGE', key, 0, struct.pack(HEADER, 'TCBF', 1, expansion, #layers))
  return true
end

-- Each layer has half the error rate of the last, so that their sum stays under the filter's.
local function create(rate, capacity) return grow(expansion > 0 and rate / 2 or rate, capacity) end

-- visit reports whether the item is in the layer. With set, it puts it there.
local function visit(l, a, b, set)
  local x, y = a % l.bits, b % l.bits
  for i = 1, l.hashes do
    if set then
      redis.call('SETBIT', key, l.first + x, 1)
    elseif redis.call('GETBIT', key, l.first + x) == 0 then
      return false
    end
    x, y = (x + y) % l.bits, (y + i) % l.bits
  end
  return true
end

local function holds(a, b)
  for i = #layers, 1, -1 do
    if visit(layers[i], a, b) then return true end
  end
  return false
end

local function add(a, b)
  if holds(a, b) then return false end
  local l = layers[#layers]
  if l.items >= l.capacity then
    if expansion == 0 then return {err = 'ERR non scaling filter is full'} end
    if not grow(l.rate / 2, l.capacity * expansion) then return {err = 'ERR problem inserting into filter'} end
    l = layers[#layers]
  end
  l.items = l.items + 1
  save(l)
  return visit(l, a, b, true)
end

local kind = redis.call('TYPE', key).ok
local header = kind == 'string' and redis.call('GETRANGE', key, 0, HEADER_SIZE - 1) or ''
if #header == HEADER_SIZE and header:sub(1, 4) == 'TCBF' then
  local _, version, growth, count = struct.unpack(HEADER, header)
  if version ~= 1 then return {err = 'ERR the filter has format ' .. version .. ', which this tiercache cannot read'} end
  expansion = growth
  for _ = 1, count do
    local l, text = {}, redis.call('GETRANGE', key, size, size + LAYER_SIZE - 1)
    if #text < LAYER_SIZE then return {err = 'ERR the filter is damaged'} end
    l.rate, l.capacity, l.items, l.bytes, l.hashes = struct.unpack(LAYER, text)
    append(l)
  end
end
if #layers == 0 and kind ~= 'none' and action ~= 'test' then return {err = WRONGTYPE} end

if action == 'reserve' then
  if #layers > 0 then return {err = 'ERR item exists'} end
  expansion = tonumber(ARGV[4])
  return create(tonumber(ARGV[2]), tonumber(ARGV[3])) and {ok = 'OK'} or {err = 'ERR could not create filter'}
end

if action == 'info' then
  if #layers == 0 then return {err = 'ERR not found'} end
  local capacity, items = 0, 0
  for _, l in ipairs(layers) do capacity, items = capacity + l.capacity, items + l.items end
  return {capacity, size, #layers, items, expansion, tonumber(ARGV[2])}
end

if action == 'add' and #layers == 0 then create(0.01, 100) end
local replies, each = {}, action == 'add' and add or holds
for at = 1, #ARGV[3], 12 do
  local a, b = struct.unpack('>I6I6', ARGV[3], at)
  replies[#replies + 1] = each(a, b)
  if type(replies[#replies]) == 'table' then break end
end
if ARGV[2] == 'one' then return replies[1] end
return replies
