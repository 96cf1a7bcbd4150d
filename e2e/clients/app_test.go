//go:build clients

package clients_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

// An app is one framework on one side. It finds its server in REDIS_URL, and reads a request a line:
//
//	set KEY ID      store ID
//	get KEY ID
//	fetch KEY ID    return the cached value, or else cache ID and return that
//	enqueue KEY ID  have the worker print "ran ID"; publish does the same
//
// It prints "ok ID VALUE" or "failed ID ERROR" for each, in any order, and exits when its input ends.
type app struct {
	t      *testing.T
	side   *side
	prefix string
	input  io.Writer
	worker *testbed.Process // nil for a cache

	mu       sync.Mutex
	requests []request // by ID
	warmUp   int       // how many of them came before the trial
	output   []string  // lines that were no reply
	exited   bool
}

var (
	replyLine = regexp.MustCompile(`^(ok|failed) (\d+) ?(.*)`)
	ranLine   = regexp.MustCompile(`(?m)^ran (\d+)$`)
)

func startApp(t *testing.T, f framework, s *side) *app {
	env := func(addr string) []string {
		url := "redis://" + addr
		return []string{"REDIS_URL=" + url, "RQ_REDIS_URL=" + url, "PYTHONPATH=" + filepath.Join(here, "apps"), "PYTHONDONTWRITEBYTECODE=1"}
	}
	a := &app{t: t, side: s, prefix: strings.ReplaceAll(f.name, " ", "") + ":"}
	if f.worker != nil { // it listens nowhere, so warm waits for it
		a.worker = testbed.StartProcess(quiet{t}, s.workerAddr, f.worker, testbed.Env(env(s.workerAddr)...))
	}

	cmd := exec.CommandContext(t.Context(), f.app[0], f.app[1:]...)
	cmd.Env = append(os.Environ(), env(s.appAddr)...)
	var err error
	if a.input, err = cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v: `make test-clients` installs the frameworks", err)
	}
	var listening sync.WaitGroup
	listening.Go(func() { a.listen(output) })
	t.Cleanup(func() {
		listening.Wait()
		_ = cmd.Wait() // killed by the test's context
	})
	return a
}

// quiet keeps the test bed from printing every worker's log when one framework fails.
type quiet struct{ testbed.TB }

func (a *app) listen(output io.Reader) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		a.mu.Lock()
		if m := replyLine.FindStringSubmatch(lines.Text()); m != nil {
			id, _ := strconv.Atoi(m[2])
			r := &a.requests[id]
			r.answered, r.ok, r.value = time.Now(), m[1] == "ok", m[3]
		} else {
			a.output = append(a.output, lines.Text())
		}
		a.mu.Unlock()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.exited = true
}

func (a *app) send(k kind) {
	a.mu.Lock()
	r := request{id: len(a.requests), prefix: a.prefix, kind: k, sent: time.Now()}
	a.requests = append(a.requests, r)
	a.mu.Unlock()
	_, _ = fmt.Fprintln(a.input, k.command, r.key(), r.id) // listen notices an app that has died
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
		died: a.exited || a.worker != nil && !a.worker.Running(),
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
		fmt.Fprintf(&text, "  The end of %s log:\n%s\n", name, log[max(0, len(log)-1500):])
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	tail("the app's", strings.Join(a.output, "\n"))
	if a.worker != nil {
		tail("the worker's", a.worker.Log())
	}
	return text.String()
}
