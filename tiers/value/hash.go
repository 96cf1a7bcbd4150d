package value

import (
	"slices"
	"strconv"

	"tiercache/internal/resp"
)

// LuaRead defines read, which returns {kind, ttl, fields' ttl, body}; the kinds are Kind's.
const LuaRead = `
local function read(key, small, fieldsExpire)
  local kind, ttl = redis.call('TYPE', key).ok, redis.call('PTTL', key)
  if kind == 'none' then return {0, ttl} end
  if kind == 'string' and not small then return {1, ttl, -1, redis.call('GET', key)} end
  if kind == 'set' and not small then return {5, ttl, -1, redis.call('SMEMBERS', key)} end
  if kind == 'zset' and not small then return {6, ttl, -1, redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')} end
  if kind == 'list' and not small then return {7, ttl, -1, redis.call('LRANGE', key, 0, -1)} end
  if kind ~= 'hash' then return {4, ttl} end
  if small then
    if redis.call('HLEN', key) > 256 then return {4, ttl} end
    local size = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', 0)
    if type(size) ~= 'number' or size > 65536 then return {4, ttl} end
  end
  local fields, soonest = redis.call('HGETALL', key), -1
  if #fields == 0 then return {4, -2} end
  for i = 1, fieldsExpire and #fields or 0, 512 do
    local names = {}
    for j = i, math.min(i + 511, #fields), 2 do names[#names + 1] = fields[j] end
    for _, left in ipairs(redis.pcall('HPTTL', key, 'FIELDS', #names, unpack(names))) do
      if left ~= -1 and (soonest < 0 or left < soonest) then soonest = math.max(left, 0) end
    end
  end
  return {2, ttl, soonest, fields}
end
`

const readScript = LuaRead + `return read(KEYS[1], ARGV[1] == '1', ARGV[2] == '1')`

func appendHashFetch(wire []byte, name string, small, fieldsExpire bool) []byte {
	flags := map[bool]string{false: "0", true: "1"}
	return resp.AppendCommand(wire, "EVAL_RO", readScript, "1", name, flags[small], flags[fieldsExpire])
}

// ParseLuaRead decodes what LuaRead's function returns.
func ParseLuaRead(reply resp.Value) Fetched {
	parts := reply.Elements()
	if len(parts) < 2 || Kind(number(parts[0])) == Absent {
		return absent
	}
	fetched := Fetched{Kind: Kind(number(parts[0])), TTL: number(parts[1])}
	if len(parts) == 4 {
		fetched.Body = Indexed(fetched.Kind, parts[3])
		if soonest := number(parts[2]); soonest != NoTTL && (fetched.TTL == NoTTL || soonest < fetched.TTL) {
			fetched.TTL, fetched.FieldsExpire = soonest, true
		}
	}
	return fetched
}

// AppendFieldTTLs asks when some of a hash's fields expire.
func AppendFieldTTLs(wire []byte, name string, fields [][]byte) []byte {
	return resp.AppendCommand(wire, append([][]byte{[]byte("HPTTL"), []byte(name), []byte("FIELDS"), []byte(strconv.Itoa(len(fields)))}, fields...)...)
}

// AnyFieldExpires reads the reply to that.
func AnyFieldExpires(reply resp.Value) bool {
	return slices.ContainsFunc(reply.Elements(), func(ttl resp.Value) bool { return number(ttl) >= 0 })
}

// Fields is a hash's body; empty for no such key.
type Fields resp.Value

// Pairs returns how many fields there are, and their names and values as they are encoded.
func (f Fields) Pairs() (count int, encoded []byte) {
	count, encoded = resp.Value(Flat(Hash, f)).Children()
	return count / 2, encoded
}

// All yields each encoded name and value.
func (f Fields) All(yield func(name, value resp.Value) bool) {
	for _, rest := f.Pairs(); len(rest) > 0; {
		var name, value resp.Value
		name, rest = resp.CutBulk(rest)
		if value, rest = resp.CutBulk(rest); !yield(name, value) {
			return
		}
	}
}

// Get returns the encoded value of a field, or nil.
func (f Fields) Get(name []byte) resp.Value {
	if c := Collection(f); c.indexed() {
		if at := c.Index(name); at >= 0 {
			return c.Value(at)
		}
		return nil
	}
	for field, value := range f.All {
		if string(field.Bytes()) == string(name) {
			return value
		}
	}
	return nil
}
