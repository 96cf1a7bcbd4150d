package upstream

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// A fence keeps a slow load from storing a row that has since been replaced:
//
//	loader: takes the token under the key's fence; reads price 10 from SQL
//	writer: commits price 12; deletes the fence, then the key
//	loader: finds its token gone, and stores nothing
//
// See TestFenceRefusesTheFillThatADeleteOvertook.
//
// It is the lease of Nishtala et al., "Scaling Memcache at Facebook" (NSDI 2013),
// kept beside the key. Two loaders share a token, so neither starves the other.

// In both scripts KEYS are the keys, and then their fences.

// ARGV is a new token, the fences' life, and then for each key the TTL above
// which it needs no load; those that are left out at the end are -1. No TTL counts as just short of AlwaysDue.
// An empty one is -1 too, for a key whose value is not wanted.
const takeScript = value.LuaRead + `
local n, token, life, out = #KEYS / 2, ARGV[1], ARGV[2], {}
local none = redis.call('EXISTS', unpack(KEYS, 1, n)) == 0
for i = 1, n do
  local ttl = none and -2 or redis.call('PTTL', KEYS[i])
  if ttl == -1 then ttl = 3e12 end
  if ttl > (tonumber(ARGV[2+i] or -1) or -1) then
    out[i] = ARGV[2+i] == '' and 0 or read(KEYS[i], false, true)
  else
    local held = redis.call('SET', KEYS[n+i], token, 'PX', life, 'NX', 'GET')
    if held then redis.call('PEXPIRE', KEYS[n+i], life, 'GT') end
    out[i] = held or token
    if ttl >= 0 then out[i] = out[i] .. ' ' .. redis.sha1hex(redis.call('DUMP', KEYS[i])) .. ' ' .. ttl end
  end
end
return out`

// ARGV has for each key: the token, the TTL, the terms, and the content. The terms are a count of the content: 0 to delete
// the key, or 1 for a string. For any other fill they go on with the command that adds the content; for a refresh,
// the digest that the key had, and whether it may have expired since; and the instant at which the value ends, if it does.
const fillScript = `
local keys, spent, out, at = #KEYS / 2, {}, {}, 1
local tokens = redis.call('MGET', unpack(KEYS, keys + 1))
for i = 1, keys do
  local key, ttl, n, add, was, expired, ends = KEYS[i], ARGV[at+1], tonumber(ARGV[at+2]), 'SET', '', '', ''
  if not n then
    n, add, was, expired, ends = string.match(ARGV[at+2], '(%d+) (%u+) (%x*) (%d) (%d*)')
    n = tonumber(n)
  end
  local ok = tokens[i] == ARGV[at]
  if ok then
    spent[#spent + 1] = KEYS[keys+i]
    if was == '' and n == 1 and add == 'SET' then
      ok = redis.call('SET', key, ARGV[at+3], 'PX', ttl, 'NX')
    else
      local now = redis.call('DUMP', key)
      if now then ok = redis.sha1hex(now) == was else ok = was == '' or expired == '1' end
      if ok and n == 1 and add == 'SET' then
        redis.call('SET', key, ARGV[at+3], 'PX', ttl)
      elseif ok then
        if now then redis.call('DEL', key) end
        for first = at + 3, at + 2 + n, 4000 do
          redis.call(add, key, unpack(ARGV, first, math.min(first + 3999, at + 2 + n)))
        end
        if n > 0 then redis.call('PEXPIRE', key, ttl) end
      end
    end
    if ok and ends ~= '' then redis.call('PEXPIREAT', key, ends, 'LT') end
  end
  out[i] = ok and 1 or 0
  at = at + 3 + n
end
if #spent > 0 then redis.call('DEL', unpack(spent)) end
return out`

const (
	fenceWord   = "fence"
	fencePrefix = ourPrefix + fenceWord + ":"
)

// AlwaysDue is the Due with which any value is replaced.
const AlwaysDue = 100 * 365 * 24 * time.Hour

// FenceOf names the fence of a key.
func (r *Redis) FenceOf(name string) string {
	if r.Shape() == Sharded {
		return onShardOf(name, fenceWord)
	}
	return r.beside(name, fenceWord) + name
}

// AppendFences appends the fences that a write deletes before the key: each that another node may have taken.
func (r *Redis) AppendFences(fences []string, name string) []string {
	if r.Shape() == Unexplored && !hasTag(name) {
		return append(fences, fencePrefix+name, onShardOf(name, fenceWord))
	}
	return append(fences, r.FenceOf(name))
}

// keyOf is the inverse of FenceOf. It leaves any other name as it is.
func (r *Redis) keyOf(fence string) string {
	if tagged, onShard := strings.CutPrefix(fence, ourPrefix+fenceWord+"{"); onShard {
		tag, name, _ := strings.Cut(tagged, "}")
		return cmp.Or(name, tag)
	}
	name, isFence := strings.CutPrefix(fence, fencePrefix)
	if isFence && r.Clustered() {
		_, name, _ = strings.Cut(name, "}")
	}
	return name
}

// Fence is the right to fill a key, unless a write comes first.
type Fence struct {
	Name string
	// Due is the TTL above which a value in Redis makes a load needless. A negative one accepts any TTL.
	Due time.Duration
	// Found is set by Take, in place of the fence, if Redis has the key after all. With Unread, neither is.
	Found  *Found
	Unread bool

	// Content is a value, or the parts of a collection's elements as its copy has them; with neither, Fill deletes the key.
	Content [][]byte
	Kind    value.Kind
	TTL     time.Duration
	// Ends, unless zero, cuts the TTL short, however late the fill arrives.
	Ends time.Time
	// Outcome is set by Fill.
	Outcome Outcome

	token, digest []byte     // the digest is of the value that a refresh will replace
	expires       local.Time // of that value
}

// Held reports whether Take has fenced the key, which it has not if Redis cannot be filled.
func (f *Fence) Held() bool { return f.token != nil }

// Take fences the keys for at least life.
func (l *Link) Take(fences []*Fence, life time.Duration) {
	l.runScript(fences, func(batch []*Fence) []byte { return l.master.redis.encodeTake(batch, life) }, (*Fence).taken)
}

// Fill stores the content of fences that are held.
func (l *Link) Fill(fences []*Fence) {
	l.runScript(fences, l.master.redis.encodeFill, (*Fence).filled)
	for _, f := range fences { // so that the owner never dates the row that it has replaced
		if f.Outcome == Stored && f.digest != nil {
			l.master.redis.Mark(f.Name)
		}
	}
}

// runScript gives each fence its part of the reply, unless Redis is down or stalls.
// A fill that lands later is still checked against its token.
func (l *Link) runScript(fences []*Fence, encode func([]*Fence) []byte, take func(*Fence, resp.Value, local.Time)) {
	if len(fences) == 0 || l.Down() || l.master.redis.fencesDisputed() {
		return
	}
	batches := l.master.redis.batchesOf(fences)
	calls := make([]*awaited, len(batches))
	for i, batch := range batches {
		call := Call{Wire: encode(batch), Count: 1, noRetry: true}
		if len(call.Wire) < LargeRequest {
			calls[i] = begin(l.Writes(), call, giveUp)
		} else { // Redis closes the connection if it is too large
			own := l.other(resp.RESP3, true).aside()
			calls[i] = begin(own, call, giveUp)
			own.startAside()
		}
	}
	for i, batch := range batches {
		switch reply, err := calls[i].result(); {
		case IsRefusalOfSize(reply, err):
			l.fillTooLarge(batch[0])
		case reply.IsError():
			l.fillRefused(batch[0].Name, reply)
		case err == nil:
			for j, part := range reply.Elements() {
				take(batch[j], part, calls[i].call.Sent)
			}
		}
	}
}

// batchesOf cuts fences into those that one script may take. A large one is alone.
func (r *Redis) batchesOf(fences []*Fence) (batches [][]*Fence) {
	const mostKeys, mostBytes = 256, LargeRequest * 3 / 4
	for _, group := range Group(r, fences, func(f *Fence) string { return f.Name }) {
		for len(group) > 0 {
			n, size := 1, group[0].size()
			for ; n < min(len(group), mostKeys) && size+group[n].size() <= mostBytes; n++ {
				size += group[n].size()
			}
			batches, group = append(batches, group[:n]), group[n:]
		}
	}
	return batches
}

// taken reads the key's part of takeScript's reply.
func (f *Fence) taken(reply resp.Value, sent local.Time) {
	switch reply.Kind() {
	case '*':
		f.Found = new(foundAt(sent, value.ParseLuaRead(reply)))
		return
	case ':':
		return
	}
	token, rest, refresh := bytes.Cut(reply.Bytes(), []byte(" "))
	if f.token = token; refresh {
		digest, ttl, _ := bytes.Cut(rest, []byte(" "))
		ms, _ := strconv.ParseInt(string(ttl), 10, 64)
		f.digest, f.expires = digest, ExpiryAfter(sent, ms)
	}
}

// Outcome is what became of a load.
type Outcome uint8

// The outcomes. Nodes exchange these numbers.
const (
	Unfenced Outcome = iota // Redis is down, full or read-only
	Stored                  // the fill went in
	Refused                 // a write overtook the load
)

// filled is as taken, for fillScript.
func (f *Fence) filled(reply resp.Value, _ local.Time) {
	if f.Outcome = Refused; number(reply) == 1 {
		f.Outcome = Stored
	}
}

// size is about the fence's part of its next script.
func (f *Fence) size() int {
	size := 2*len(f.Name) + 48 + 2*len(f.token)
	for _, part := range f.Content {
		size += len(part) + 16
	}
	return size
}

func appendNumber(b []byte, n int64) []byte {
	var digits [20]byte
	return resp.AppendBulk(b, strconv.AppendInt(digits[:0], n, 10))
}

// beginScript encodes a call for fences that share a slot, up to its ARGV of argc elements.
func (r *Redis) beginScript(script string, fences []*Fence, argc int) []byte {
	size := len(script) + 128
	for _, f := range fences {
		size += f.size()
	}
	wire := resp.AppendBulk(resp.AppendHeader(make([]byte, 0, size), '*', 3+2*len(fences)+argc), "EVAL")
	wire = appendNumber(resp.AppendBulk(wire, script), int64(2*len(fences)))
	for _, f := range fences {
		wire = resp.AppendBulk(wire, f.Name)
	}
	for _, f := range fences {
		wire = resp.AppendBulk(wire, r.FenceOf(f.Name))
	}
	return wire
}

func (r *Redis) encodeTake(fences []*Fence, life time.Duration) []byte {
	var refreshes []*Fence // up to the last one
	for i, f := range fences {
		if f.Due >= 0 || f.Unread {
			refreshes = fences[:i+1]
		}
	}
	wire := resp.AppendBulk(r.beginScript(takeScript, fences, 2+len(refreshes)), rand.Text())
	wire = appendNumber(wire, life.Milliseconds())
	for _, f := range refreshes {
		switch {
		case f.Unread:
			wire = resp.AppendBulk(wire, "")
		case f.Due >= 0:
			wire = appendNumber(wire, f.Due.Milliseconds())
		default:
			wire = appendNumber(wire, -1)
		}
	}
	return wire
}

func (r *Redis) encodeFill(fences []*Fence) []byte {
	argc := 0
	for _, f := range fences {
		argc += 3 + len(f.Content)
	}
	wire, now := r.beginScript(fillScript, fences, argc), local.Now()
	for _, f := range fences {
		wire = appendNumber(resp.AppendBulk(wire, f.token), max(f.TTL.Milliseconds(), 1))
		if f.digest == nil && f.Kind <= value.String && f.Ends.IsZero() {
			wire = appendNumber(wire, int64(len(f.Content)))
		} else {
			wire = resp.AppendBulk(wire, f.terms(now))
		}
		for i := range f.Content {
			if f.Kind == value.ZSet { // ZADD takes the score first
				i ^= 1
			}
			wire = resp.AppendBulk(wire, f.Content[i])
		}
	}
	return wire
}

// adders are the commands that store each kind.
var adders = [value.Kinds]string{value.Absent: "SET", value.String: "SET", value.Hash: "HSET", value.Set: "SADD", value.ZSet: "ZADD", value.List: "RPUSH"}

func (f *Fence) terms(now local.Time) string {
	mayHaveExpired, ends := map[bool]int{true: 1}[now >= f.expires], ""
	if !f.Ends.IsZero() {
		ends = strconv.FormatInt(f.Ends.UnixMilli()-1, 10) // Redis serves a key within its last millisecond
	}
	return fmt.Sprintf("%d %s %s %d %s", len(f.Content), adders[f.Kind], f.digest, mayHaveExpired, ends)
}
