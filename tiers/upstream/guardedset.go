package upstream

import (
	"slices"
	"strconv"

	"tiercache/internal/resp"
)

// guardedSetScript is SET, SETNX or MSET, for keys that a delete may have overtaken. KEYS are the keys, and then
// their fences. ARGV is their number, the form, the digest of a value that an NX may replace, each key's token and value, and SET's options.
//
// A key with no token is just set. One whose fence is gone is deleted, since the SET is acknowledged and the
// present value may be older. An NX is told that it has won only if it has: a lock must not be taken twice.
// The deletes come last, since Redis does not check maxmemory once a script has written.
const guardedSetScript = `
local n, form, won, gone = tonumber(ARGV[1]), ARGV[2], false, {}
for i = 1, n do
  local key, token = KEYS[i], ARGV[2*i+2]
  if token ~= '' and not (KEYS[n+i] and token == redis.call('GET', KEYS[n+i])) then
    if form == 'set' then gone[#gone+1] = key end
  else
    won = form == 'set' or redis.call('EXISTS', key) == 0
    if won or ARGV[3] ~= '' and ARGV[3] == redis.sha1hex(redis.call('DUMP', key)) then
      local reply = redis.pcall('SET', key, ARGV[2*i+3], unpack(ARGV, 2*n+4))
      if reply.err then return reply end
    end
  end
end
for _, key in ipairs(gone) do
  local reply = redis.pcall('DEL', key)
  if type(reply) == 'table' then return reply end
end
if form == 'setnx' then return won and 1 or 0 end
return (won or form == 'set') and redis.status_reply('OK')`

// SetForm says when a SET stores, and what it replies.
type SetForm string

// The forms.
const (
	Set      SetForm = "set"
	SetNX    SetForm = "nx"    // SET with NX
	OldSetNX SetForm = "setnx" // the command of that name
)

// NoFence is a token that no fence holds.
const NoFence = "-"

// Guarded is one key of a GuardedSet.
type Guarded struct {
	Name, Value []byte
	Token       string
}

// GuardedSet is the command that stores each value only if its key's fence still holds the token.
func (r *Redis) GuardedSet(form SetForm, hidden string, keys []Guarded, options [][]byte) [][]byte {
	var names [][]byte
	for _, k := range keys {
		names = append(names, k.Name)
	}
	// A sharded service may refuse a key beside its fence, and then no token was taken.
	if r.Shape() == Unsharded || slices.ContainsFunc(keys, func(k Guarded) bool { return k.Token != "" && k.Token != NoFence }) {
		for _, k := range keys {
			names = append(names, []byte(r.FenceOf(string(k.Name))))
		}
	}
	args := append([][]byte{[]byte("EVAL"), []byte(guardedSetScript), strconv.AppendInt(nil, int64(len(names)), 10)}, names...)
	args = append(args, strconv.AppendInt(nil, int64(len(keys)), 10), []byte(form), []byte(hidden))
	for _, k := range keys {
		args = append(args, []byte(k.Token), k.Value)
	}
	return append(args, options...)
}

// withoutFences rewrites the GuardedSets in wire to do as if their fences were gone, and reports whether it changed one.
// While a slot moves, Redis Cluster refuses to take a key and its fence together unless both exist.
func withoutFences(wire []byte) (rewritten []byte, changed bool) {
	for len(wire) > 0 {
		var command resp.Value
		command, wire, _ = resp.ParseValue(wire)
		parts := command.Elements()
		if len(parts) < 3 || string(parts[1].Bytes()) != guardedSetScript {
			rewritten = append(rewritten, command...)
			continue
		}
		args := make([][]byte, len(parts))
		for i, part := range parts {
			args[i] = part.Bytes()
		}
		declared, _ := strconv.Atoi(string(args[2]))
		if declared > 0 && 3+declared < len(args) && string(args[3+declared]) == strconv.Itoa(declared/2) {
			args[2] = args[3+declared]
			args, changed = slices.Delete(args, 3+declared/2, 3+declared), true
		}
		rewritten = resp.AppendCommand(rewritten, args...)
	}
	return rewritten, changed
}

// Token is the one that Take has found or left, and the digest of the value that it has found.
func (f *Fence) Token() (token, digest string) { return string(f.token), string(f.digest) }

// DropFences removes the keys' fences, and does not wait.
func (l *Link) DropFences(names []string) {
	r := l.master.redis
	for _, group := range Group(r, names, func(name string) string { return name }) {
		args := []string{"UNLINK"}
		for _, name := range group {
			args = append(args, r.FenceOf(name))
		}
		sendUnawaited(l.Writes(), args...)
	}
}
