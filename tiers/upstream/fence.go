package upstream

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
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

// KEYS are key and fence in turn. ARGV is a new token, then for each key the
// fence's life and the TTL above which the key needs no load.
const takeScript = luaRead + `
local out = {}
for i = 1, #KEYS / 2 do
  local key, fence, life = KEYS[2*i-1], KEYS[2*i], ARGV[2*i]
  local ttl = redis.call('PTTL', key)
  if ttl == -1 or ttl > tonumber(ARGV[2*i+1]) then
    out[i] = read(key, false, true)
  else
    local token = redis.call('SET', fence, ARGV[1], 'PX', life, 'NX', 'GET')
    if token then redis.call('PEXPIRE', fence, life, 'GT') end
    out[i] = token or ARGV[1]
    if ttl >= 0 then out[i] = out[i] .. ' ' .. redis.sha1hex(redis.call('DUMP', key)) .. ' ' .. ttl end
  end
end
return out`

// ARGV has for each key: the token, the digest that the key had, whether it may
// have expired since, the TTL, and a count of what follows: nothing to delete the
// key, a value, or a hash's names and values.
const fillScript = `
local fences, spent, out, at = {}, {}, {}, 1
for i = 1, #KEYS / 2 do fences[i] = KEYS[2*i] end
local tokens = redis.call('MGET', unpack(fences))
for i = 1, #fences do
  local key, was, ttl, n = KEYS[2*i-1], ARGV[at+1], ARGV[at+3], tonumber(ARGV[at+4])
  local ok = tokens[i] == ARGV[at]
  if ok then
    spent[#spent + 1] = fences[i]
    if was == '' and n == 1 then
      ok = redis.call('SET', key, ARGV[at+5], 'PX', ttl, 'NX')
    else
      local now = redis.call('DUMP', key)
      if now then ok = redis.sha1hex(now) == was else ok = was == '' or ARGV[at+2] == '1' end
      if ok and n == 1 then
        redis.call('SET', key, ARGV[at+5], 'PX', ttl)
      elseif ok then
        if now then redis.call('DEL', key) end
        if n > 1 then
          redis.call('HSET', key, unpack(ARGV, at + 5, at + 4 + n))
          redis.call('PEXPIRE', key, ttl)
        end
      end
    end
  end
  out[i] = ok and 1 or 0
  at = at + 5 + n
end
if #spent > 0 then redis.call('DEL', unpack(spent)) end
return out`

const fenceWord = "fence"

// FenceOf names the fence of a key. A write deletes it before the key.
func (r *Redis) FenceOf(name string) string { return r.beside(name, fenceWord) + name }

// fenced is the inverse of FenceOf.
func (r *Redis) fenced(fence string) string {
	name := strings.TrimPrefix(fence, ourPrefix+fenceWord+":")
	if r.Clustered() {
		_, name, _ = strings.Cut(name, "}")
	}
	return name
}

// Fence is the right to fill a key, unless a write comes first.
type Fence struct {
	name, token string
	digest      string     // of the value that a refresh will replace
	expires     local.Time // of that value
}

// Take fences a key for at least life. If the key turns out to be in Redis with
// more than due to live, it returns that instead; a negative due accepts any TTL.
// It returns neither if Redis cannot be filled.
func (l *Link) Take(name string, life, due time.Duration) (*Fence, *Found) {
	threshold := int64(-1)
	if due >= 0 {
		threshold = due.Milliseconds()
	}
	job := &fenceJob{name: name, count: 2}
	job.args = appendNumber(appendNumber(make([]byte, 0, 32), life.Milliseconds()), threshold)
	switch reply := l.takes.run(l, job); {
	case reply == nil:
		return nil, nil
	case reply.Kind() == '*':
		found := parseScriptRead(reply.Elements(), job.sent)
		return nil, &found
	default:
		token, rest, _ := strings.Cut(reply.String(), " ")
		digest, ttl, _ := strings.Cut(rest, " ")
		fence := &Fence{name: name, token: token, digest: digest}
		if digest != "" {
			ms, _ := strconv.ParseInt(ttl, 10, 64)
			fence.expires = ExpiryAfter(job.sent, ms)
		}
		return fence, nil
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

// Fill stores a value, or a hash's names and values; with neither, it deletes the key.
func (l *Link) Fill(fence *Fence, content [][]byte, ttl time.Duration) Outcome {
	size := 128
	for _, part := range content {
		size += len(part) + 16
	}
	args := resp.AppendBulk(resp.AppendBulk(make([]byte, 0, size), fence.token), fence.digest)
	args = resp.AppendBulk(args, flag(local.Now() >= fence.expires))
	args = appendNumber(appendNumber(args, max(ttl.Milliseconds(), 1)), int64(len(content)))
	for _, part := range content {
		args = resp.AppendBulk(args, part)
	}
	switch reply := l.fills.run(l, &fenceJob{name: fence.name, args: args, count: 5 + len(content)}); {
	case reply == nil:
		return Unfenced
	case number(reply) == 1:
		return Stored
	}
	return Refused
}

func appendNumber(b []byte, n int64) []byte {
	var digits [20]byte
	return resp.AppendBulk(b, strconv.AppendInt(digits[:0], n, 10))
}

// encodeFenceScript writes one call of a fence script for jobs that share a slot.
func (l *Link) encodeFenceScript(q *fenceQueue, jobs []*fenceJob) []byte {
	script, count := fillScript, 3+2*len(jobs)
	if q == &l.takes {
		script, count = takeScript, count+1
	}
	size := len(script) + 128
	for _, job := range jobs {
		count, size = count+job.count, size+len(job.args)+2*len(job.name)+48
	}
	wire := resp.AppendBulk(resp.AppendHeader(make([]byte, 0, size), '*', count), "EVAL")
	wire = appendNumber(resp.AppendBulk(wire, script), int64(2*len(jobs)))
	for _, job := range jobs {
		wire = resp.AppendBulk(resp.AppendBulk(wire, job.name), l.master.redis.FenceOf(job.name))
	}
	if q == &l.takes {
		wire = resp.AppendBulk(wire, rand.Text())
	}
	for _, job := range jobs {
		wire = append(wire, job.args...)
	}
	return wire
}

// fillRefused notes that Redis is full, read-only or denies us, so that loads go unfenced.
func (l *Link) fillRefused(name string, reply resp.Value) {
	if !NotServing(reply) && !IsRedirection(reply) && l.refusedFill.Swap(&name) == nil {
		l.master.redis.log.Warn("Redis takes no fills, so loaded rows stay in memory only", "addr", l.master.addr, "reply", reply.String())
	}
}

// probe finds out when Redis takes fills again.
func (l *Link) probe(p *pipe) {
	name := l.refusedFill.Load()
	if name == nil || l.probing {
		return
	}
	l.probing = true
	p.Send(&Call{Wire: l.master.redis.writeProbe(*name), Count: 1, Stay: true, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		l.probing = false
		if err == nil && (!replies[0].IsError() || IsRedirection(replies[0])) {
			l.refusedFill.Store(nil)
			l.master.redis.log.Info("Redis takes fills again", "addr", l.master.addr)
		}
	})})
}

// writeProbe can be refused in all the ways that a fill of the key can.
func (r *Redis) writeProbe(name string) []byte {
	return resp.AppendCommand(nil, "EVAL", "return redis.call('SET', KEYS[1], 1, 'PX', 100)", "2", r.beside(name, "probe"), name)
}
