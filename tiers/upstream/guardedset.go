package upstream

import "strconv"

// guardedSetScript is SET, SETNX or MSET, for keys that a delete may have overtaken. KEYS are the keys, and then
// their fences. ARGV is the form, the digest of a value that an NX may replace, each key's token and value, and SET's options.
//
// A key with no token is just set. One whose fence is gone is deleted, since the SET is acknowledged and the
// present value may be older. An NX is told that it has won only if it has: a lock must not be taken twice.
const guardedSetScript = `
local n, form, won = #KEYS / 2, ARGV[1], false
for i = 1, n do
  local key, token = KEYS[i], ARGV[2*i+1]
  if token ~= '' and token ~= redis.call('GET', KEYS[n+i]) then
    if form == 'set' then redis.call('DEL', key) end
  else
    won = form == 'set' or redis.call('EXISTS', key) == 0
    if won or ARGV[2] ~= '' and ARGV[2] == redis.sha1hex(redis.call('DUMP', key)) then
      local reply = redis.pcall('SET', key, ARGV[2*i+2], unpack(ARGV, 2*n+3))
      if reply.err then return reply end
    end
  end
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
	args := [][]byte{[]byte("EVAL"), []byte(guardedSetScript), strconv.AppendInt(nil, int64(2*len(keys)), 10)}
	for _, k := range keys {
		args = append(args, k.Name)
	}
	for _, k := range keys {
		args = append(args, []byte(r.FenceOf(string(k.Name))))
	}
	args = append(args, []byte(form), []byte(hidden))
	for _, k := range keys {
		args = append(args, []byte(k.Token), k.Value)
	}
	return append(args, options...)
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
