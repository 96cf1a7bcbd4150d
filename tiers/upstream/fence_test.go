package upstream

import (
	"strings"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	kinds "tiercache/tiers/value"
)

func storyOf(f *Fence) string {
	if f.Found != nil {
		return "found " + f.Found.Body.String()
	}
	return [...]string{Unfenced: "unfenced", Stored: "stored", Refused: "refused"}[f.Outcome]
}

// Each key's arguments must line up, whatever its neighbours in the call are.
func TestFenceScriptsMixRefreshesWithFirstLoads(t *testing.T) {
	const first, due, notDue = -1, time.Hour, time.Second
	const value, hash = "SET k old EX 600", "HSET k a old b old; EXPIRE k 600"
	cases := []struct {
		name, before   string
		due            time.Duration
		meanwhile      string
		expired        bool
		content        string
		want, redisHas string
	}{
		{"first load", "", first, "", false, "new", "stored", "new"},
		{"first load of a key that is there", value, first, "", false, "", "found old", "old"},
		{"refresh", value, due, "", false, "new", "stored", "new"},
		{"refresh that is not due", value, notDue, "", false, "", "found old", "old"},
		{"refresh of a key with no TTL", "SET k old", due, "", false, "", "found old", "old"},
		{"first load of a hash", "", first, "", false, "a new", "stored", "a new"},
		{"refresh of a hash", hash, due, "", false, "a new", "stored", "a new"},
		{"refresh whose row is gone", value, due, "", false, "", "stored", ""},
		{"first load with no row", "", first, "", false, "", "stored", ""},
		{"refresh of a replaced value", value, due, "SET k direct", false, "new", "refused", "direct"},
		{"refresh of an edited hash", hash, due, "HDEL k b", false, "a new", "refused", "a old"},
		{"refresh of a deleted key", value, due, "DEL k", false, "new", "refused", ""},
		{"refresh of an expired key", value, due, "DEL k", true, "new", "stored", "new"},
		{"refresh that lost its fence", value, due, "DEL fence", false, "new", "refused", "old"},
		{"overtaken first load of a hash", "", first, "HSET k a direct", false, "a new", "refused", "a direct"},
		{"key that is there, after the last refresh", value, first, "", false, "", "found old", "old"},
	}
	server, r := testbed.StartRedis(t), &Redis{cfg: new(conf.Upstream)}
	do := func(key, commands string) (reply resp.Value) {
		for command := range strings.SplitSeq(commands, ";") {
			if args := strings.Fields(command); len(args) > 0 {
				args[1] = map[string]string{"k": key, "fence": r.FenceOf(key)}[args[1]]
				reply = server.Do(args...)
			}
		}
		return reply
	}
	words := func(array resp.Value) (all []string) {
		for _, element := range array.Elements() {
			all = append(all, element.String())
		}
		return all
	}
	run := func(wire []byte) []resp.Value {
		reply := server.Do(words(wire)...)
		if reply.IsError() {
			t.Fatal(reply.String())
		}
		return reply.Elements()
	}

	var takes, fills []*Fence
	for _, c := range cases {
		do(c.name, c.before)
		takes = append(takes, &Fence{Name: c.name, Due: c.due, TTL: time.Hour})
	}
	for i, reply := range run(r.encodeTake(takes, time.Minute)) {
		c, f := cases[i], takes[i]
		if f.taken(reply, local.Now()); f.token == nil {
			continue
		}
		do(c.name, c.meanwhile)
		if c.expired {
			f.expires = local.Now()
		}
		for part := range strings.FieldsSeq(c.content) {
			f.Content = append(f.Content, []byte(part))
		}
		if len(f.Content) > 1 {
			f.Kind = kinds.Hash
		}
		fills = append(fills, f)
	}
	for i, reply := range run(r.encodeFill(fills)) {
		fills[i].filled(reply, 0)
	}

	for i, c := range cases {
		reply := do(c.name, "GET k")
		has := reply.String()
		if reply.IsError() {
			has = strings.Join(words(do(c.name, "HGETALL k")), " ")
		}
		if storyOf(takes[i]) != c.want || has != c.redisHas {
			t.Errorf("%s: %s, and Redis has %q; want %s, and %q", c.name, storyOf(takes[i]), has, c.want, c.redisHas)
		}
		if ttl := number(do(c.name, "TTL k")); c.want == "stored" && has != "" && ttl < 3000 {
			t.Errorf("%s: the TTL is %d", c.name, ttl)
		}
		if !do(c.name, "GET fence").IsNull() {
			t.Errorf("%s: the fence is still there", c.name)
		}
	}
}
