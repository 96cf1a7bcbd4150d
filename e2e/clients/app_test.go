//go:build clients

package clients_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/e2e/clients/internal/harness"
	"tiercache/internal/testbed"
)

// An app is one framework on one side. It finds its server in REDIS_URL, and answers these requests:
//
//	set KEY ID      store ID
//	get KEY ID
//	fetch KEY ID    return the cached value, or else cache ID and return that
//	enqueue KEY ID  have the worker print "ran ID"; publish does the same
type app struct {
	*harness.App
	t      *testing.T
	side   *side
	prefix string
	worker *testbed.Process // nil for a cache

	mu       sync.Mutex
	requests []request // by ID
	warmUp   int       // how many of them came before the trial
}

var ranLine = regexp.MustCompile(`(?m)^ran (\d+)$`)

func startApp(t *testing.T, f framework, s *side) *app {
	a := &app{t: t, side: s, prefix: strings.ReplaceAll(f.name, " ", "") + ":"}
	if f.worker != nil { // it listens nowhere, so warm waits for it
		a.worker = testbed.StartProcess(quiet{t}, s.workerAddr, f.worker, testbed.Env(harness.Env(s.workerAddr)...))
	}
	a.App = harness.Start(t, f.app, harness.Env(s.appAddr), a.note)
	return a
}

// quiet keeps the test bed from printing every worker's log when one framework fails.
type quiet struct{ testbed.TB }

func (a *app) note(reply harness.Reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r := &a.requests[reply.ID]
	r.answered, r.ok, r.value = time.Now(), reply.OK, reply.Value
}

func (a *app) send(k kind) {
	a.mu.Lock()
	r := request{id: len(a.requests), prefix: a.prefix, kind: k, sent: time.Now()}
	a.requests = append(a.requests, r)
	a.mu.Unlock()
	a.Send(k.command, r.key(), r.id)
}

// warm repeats each kind of request until it has worked twice, so that connections are open and a node has its copy.
func (a *app) warm(f framework) {
	const patience = 4 * testbed.Patience // a JVM starts slowly on a busy machine
	deadline := time.Now().Add(patience)
	pause := func() {
		if time.Sleep(pace / 4); time.Now().After(deadline) || a.progress().died {
			a.t.Fatalf("%s did not start:\n%s", f.name, a.story(time.Now()))
		}
	}
	for _, k := range f.cycle {
		for worked := 0; worked < 2; {
			a.send(k)
			for pause(); !a.progress().drained(); {
				pause()
			}
			if all := a.progress().requests; all[len(all)-1].worked() {
				worked++
			}
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.warmUp = len(a.requests)
}

// progress is the record so far, without what only Redis can tell.
func (a *app) progress() record {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.worker != nil {
		for _, m := range ranLine.FindAllStringSubmatch(a.worker.Log(), -1) {
			id, _ := strconv.Atoi(m[1])
			a.requests[id].ran = true
		}
	}
	return record{
		requests: append([]request(nil), a.requests...), warmUp: a.warmUp,
		died: a.Died() || a.worker != nil && !a.worker.Running(),
	}
}

// record is the whole record, once the trial is over.
func (a *app) record() record {
	r := a.progress()
	r.stored = a.side.newKeys()
	return r
}

// story tells what became of the requests, with a line for each change, and ends with the logs.
func (a *app) story(faultAt time.Time) string {
	var text strings.Builder
	last := map[kind]string{}
	for _, r := range a.progress().requests {
		if fate := r.fate(); fate != last[r.kind] {
			last[r.kind] = fate
			fmt.Fprintf(&text, "  %+6.1fs %s: %s\n", r.sent.Sub(faultAt).Seconds(), r.kind.name, fate)
		}
	}
	tail := func(name, log string) {
		fmt.Fprintf(&text, "  The end of %s log:\n%s\n", name, harness.Tail(log))
	}
	tail("the app's", a.Log())
	if a.worker != nil {
		tail("the worker's", a.worker.Log())
	}
	return text.String()
}
