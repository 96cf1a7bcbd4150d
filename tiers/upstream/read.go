package upstream

import (
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Want is how much of a key a read fetches.
type Want uint8

// What a read can want.
const (
	WantTTL       Want = iota // only whether the key exists, and for how long
	WantString                // its value
	WantSmallHash             // its fields, unless they are many or large
	WantRow                   // its value or fields, whatever their size
)

// luaRead defines read, which returns {kind, ttl, fields' ttl, body}; the kinds are local.Kind's.
const luaRead = `
local function read(key, small, fieldsExpire)
  local kind, ttl = redis.call('TYPE', key).ok, redis.call('PTTL', key)
  if kind == 'none' then return {0, ttl} end
  if kind == 'string' and not small then return {1, ttl, -1, redis.call('GET', key)} end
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

const readScript = luaRead + `return read(KEYS[1], ARGV[1] == '1', ARGV[2] == '1')`

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// Read sends call as a read of the key. The TTL always comes with the value: a
// key that has expired pushes nothing until Redis reaps it.
func (l *Link) Read(call *Call, name string, want Want) {
	switch want {
	case WantString:
		wire := append(make([]byte, 0, 2*len(name)+48), "*2\r\n$3\r\nGET\r\n"...)
		call.Wire, call.Count = appendPTTL(resp.AppendBulk(wire, name), name), 2
	case WantTTL:
		call.Wire, call.Count = appendPTTL(nil, name), 1
	default:
		catalog := l.master.redis.Catalog()
		fieldsExpire := catalog == nil || catalog.Empty() || catalog.commands["hpttl"] != nil
		call.Wire, call.Count = resp.AppendCommand(nil, "EVAL_RO", readScript, "1", name, flag(want == WantSmallHash), flag(fieldsExpire)), 1
	}
	l.Send(call)
}

func appendPTTL(wire []byte, name string) []byte {
	return resp.AppendBulk(append(wire, "*2\r\n$4\r\nPTTL\r\n"...), name)
}

// Found is what a read found. Its slices alias the replies.
type Found struct {
	Kind         local.Kind
	Body         resp.Value
	Expires      local.Time
	FieldsExpire bool
	// Refusal is Redis's error, if it gave one; the rest is then unset.
	Refusal resp.Value
}

// ParseRead decodes the replies to a Read that was sent at the given time.
func ParseRead(want Want, replies []resp.Value, sent local.Time) Found {
	for _, reply := range replies {
		if reply.IsError() {
			return Found{Refusal: reply}
		}
	}
	last := replies[len(replies)-1]
	switch {
	case want >= WantSmallHash:
		return parseScriptRead(last.Elements(), sent)
	case want == WantString && !replies[0].IsNull():
		return Found{Kind: local.String, Body: replies[0], Expires: expiry(last, sent)}
	case want == WantTTL:
		return ParseTTL(last, sent)
	}
	return absent
}

var absent = Found{Kind: local.Absent, Expires: local.Never}

// ParseTTL decodes the reply to a PTTL that was sent at the given time.
func ParseTTL(pttl resp.Value, sent local.Time) Found {
	if number(pttl) == -2 {
		return absent
	}
	return Found{Kind: local.Exists, Expires: expiry(pttl, sent)}
}

func parseScriptRead(parts []resp.Value, sent local.Time) Found {
	if len(parts) < 2 || local.Kind(number(parts[0])) == local.Absent {
		return absent
	}
	found := Found{Kind: local.Kind(number(parts[0])), Expires: expiry(parts[1], sent)}
	if len(parts) == 4 {
		found.Body = parts[3]
		if soonest := expiry(parts[2], sent); soonest < found.Expires {
			found.Expires, found.FieldsExpire = soonest, true
		}
	}
	return found
}

// expiry counts a PTTL from when it was asked for, which errs on the early side.
func expiry(pttl resp.Value, sent local.Time) local.Time {
	ms, _ := pttl.Int()
	if ms == -1 {
		return local.Never
	}
	return ExpiryAfter(sent, ms)
}

// ExpiryAfter is the earliest that a key can expire if Redis gave it ms after the given time.
func ExpiryAfter(sent local.Time, ms int64) local.Time {
	const longest = int64(local.Never/2) / int64(time.Millisecond)
	return sent.Add(time.Duration(min(ms, longest)) * time.Millisecond)
}
