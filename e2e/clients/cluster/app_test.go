//go:build clients

package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"tiercache/e2e/clients/internal/harness"
	"tiercache/internal/testbed"
)

// The default covers a JVM's start on a busy machine, and a client's timers of a minute.
var patience = flag.Duration("patience", 3*testbed.Patience, "how long an app may take to answer, to recover, or to spread its traffic")

// An app is one client on one side, with the first master as its seed, and all in $REDIS_SEEDS.
// KEYS and the values of a reply are joined by commas, and nil is nothing.
//
//	set KEYS ID       store ID, with one command after another
//	get KEYS ID
//	mget KEYS ID
//	pipeline KEYS ID  store ID and read it back
//	multi KEYS ID     the same in a transaction
//	script KEYS ID    the same by EVALSHA, after loading $SCRIPT on all masters
//	publish KEY ID
//	subscribe KEY ID  the first message; ssubscribe is for a sharded channel
//	scan - ID         over all masters, and so are keys, dbsize and flush
type app struct {
	*harness.App
	name string
	// limit is how long a request may take.
	limit time.Duration

	mu      sync.Mutex
	waiting []chan harness.Reply // by ID
}

var errUnanswered = errors.New("no answer")

func startApp(t testbed.TB, name string, command []string, seeds ...string) *app {
	a := &app{name: name, limit: *patience}
	script := "SCRIPT=redis.call('SET', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[1]) -- " + name // no other app loads it
	env := append(harness.Env(seeds[0]), "REDIS_SEEDS="+strings.Join(seeds, ","), script)
	a.App = harness.Start(t, command, env, func(r harness.Reply) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.waiting[r.ID] <- r
	})
	return a
}

// death says how the app exited.
func (a *app) death() error {
	log := a.Log()
	return fmt.Errorf("the app died: %s", log[strings.LastIndex(log, "\n")+1:])
}

// A call is a request under way. Its id is also the value that it writes.
type call struct {
	app    *app
	op, id string
	reply  chan harness.Reply
	limit  time.Duration
}

func (a *app) begin(op string, keys ...string) call {
	reply := make(chan harness.Reply, 1)
	a.mu.Lock()
	id := len(a.waiting)
	a.waiting = append(a.waiting, reply)
	a.mu.Unlock()
	a.Send(op, strings.Join(keys, ","), id)
	return call{a, op, strconv.Itoa(id), reply, a.limit}
}

func (c call) wait() ([]string, error) {
	select {
	case r := <-c.reply:
		if !r.OK {
			return nil, fmt.Errorf("%s: %.200s", c.op, r.Value)
		}
		return strings.Split(r.Value, ","), nil
	case <-c.app.Exited:
		return nil, c.app.death()
	case <-time.After(c.limit):
		return nil, fmt.Errorf("%s: %w in %v", c.op, errUnanswered, c.limit)
	}
}

func (a *app) ask(op string, keys ...string) ([]string, error) { return a.begin(op, keys...).wait() }

// expect fails unless every key reads as want.
func (c call) expect(keys []string, want string) error {
	values, err := c.wait()
	if err != nil {
		return err
	}
	if len(values) != len(keys) {
		return fmt.Errorf("%s: %d values for %d keys", c.op, len(values), len(keys))
	}
	for i, value := range values {
		if value != want {
			return fmt.Errorf("%s: %s is %.100q, want %q", c.op, keys[i], value, want)
		}
	}
	return nil
}
