//go:build clients

package cluster_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"tiercache/tiers/slots"
)

// A use is one app's turn at ordinary use. It has the side to itself.
type use struct {
	*app
	side side
	// wide is keys in the app's share of the slots. Between them the apps cover every slot.
	wide []string
	// few is keys on every master.
	few []string
}

type check struct {
	name string
	run  func(use) error
}

var timedOut = regexp.MustCompile(`(?i)time(d )?out`)

// try runs the check again if a client's own timeout ended it. Jedis's is 2 seconds, which a busy machine can use up.
func (c check) try(u use) (err error) {
	for range 3 {
		if err = c.run(u); err == nil || !timedOut.MatchString(err.Error()) {
			break
		}
	}
	return err
}

// checks run in order: the later ones count and flush what the earlier ones wrote.
var checks = []check{
	{"reads and writes", func(u use) error { return u.writeAndRead("get", u.few) }},
	{"hash tags", func(u use) error { return u.writeAndRead("mget", tagged(u.name)) }},
	{"pipeline", func(u use) error { return u.readBack("pipeline", u.wide) }},
	{"MULTI", func(u use) error { return u.readBack("multi", tagged(u.name)) }},
	{"script", func(u use) error { return u.readBack("script", u.few) }},
	{"PUBLISH", use.publish},
	{"SUBSCRIBE", func(u use) error { return subscribe(u.app, "subscribe", "news").hear(u.side) }},
	{"SSUBSCRIBE", func(u use) error { return subscribe(u.app, "ssubscribe", "news").hear(u.side) }},
	{"SCAN", func(u use) error { return u.list("scan") }},
	{"KEYS", func(u use) error { return u.list("keys") }},
	{"DBSIZE", func(u use) error {
		return u.begin("dbsize", "-").expect([]string{"the sum"}, strconv.Itoa(len(stored(u.side))))
	}},
	{"FLUSHALL", use.flush},
}

func newUse(a *app, s side, turn, turns int) use {
	u := use{app: a, side: s, few: spaced(a.name, 128, turn)}
	for slot := turn; slot < slots.Count; slot += turns {
		u.wide = append(u.wide, tags()[slot])
	}
	return u
}

// writeAndRead does so twice, so that the second write meets a copy.
func (u use) writeAndRead(read string, keys []string) error {
	for range 2 {
		write := u.begin("set", keys...)
		if _, err := write.wait(); err != nil {
			return err
		}
		if err := u.begin(read, keys...).expect(keys, write.id); err != nil {
			return err
		}
	}
	return nil
}

// readBack is for a request that writes and reads. Its writes must outlast it.
func (u use) readBack(op string, keys []string) error {
	c := u.begin(op, keys...)
	if err := c.expect(keys, c.id); err != nil {
		return err
	}
	sample := keys[:min(len(keys), 16)]
	return errors.Join(u.begin("get", sample...).expect(sample, c.id), missing(keys, stored(u.side), "in Redis"))
}

func missing(keys []string, from map[string]bool, where string) error {
	if keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return from[key] }); len(keys) > 0 {
		return fmt.Errorf("%d keys are not %s, such as %s", len(keys), where, keys[0])
	}
	return nil
}

// list must name each key once. SCAN may repeat one only while Redis's table shrinks.
func (u use) list(op string) error {
	keys, err := u.ask(op, "-")
	if err != nil {
		return err
	}
	all := stored(u.side)
	listed, distinct := len(keys), slices.Compact(slices.Sorted(slices.Values(keys)))
	if listed != len(all) || len(distinct) != len(all) {
		return fmt.Errorf("%s: %d keys, of which %d differ, but Redis has %d", op, listed, len(distinct), len(all))
	}
	return missing(distinct, all, "in Redis")
}

func (u use) flush() error {
	for _, op := range []string{"get", "flush"} { // the read leaves copies
		if _, err := u.ask(op, u.few...); err != nil {
			return err
		}
	}
	if left := len(stored(u.side)); left > 0 {
		return fmt.Errorf("%d keys are still in Redis", left)
	}
	return u.begin("get", u.few...).expect(u.few, "")
}
