//go:build clients

package cluster_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	threadsPerApp = 2
	keysPerThread = 12
	// pause is between a thread's steps, of four requests each.
	pause = 80 * time.Millisecond
	// tooSlow is when a request has failed, and its thread goes on. That alone is no fault.
	tooSlow = 5 * time.Second
)

// traffic is one app's requests during one fault.
type traffic struct {
	app     *app
	threads []*thread
	running sync.WaitGroup

	mu sync.Mutex
	// faultOver and deadline are zero until the cluster has adapted.
	faultOver, deadline time.Time
	failed              int
	lastFailure         error
	slowest             time.Duration
	oldValue            error
	written             []string // new keys that were acknowledged
}

// A thread makes one request at a time on keys of its own, so it knows what each may hold.
type thread struct {
	*traffic
	keys []string
	// acknowledged is a key's latest such write. One that is in doubt may be applied at any later time.
	acknowledged map[string]string
	inDoubt      map[string][]string
	// streak is the steps that have worked in a row since the fault was over.
	streak int
}

// startTraffic writes every key once before it returns.
func startTraffic(a *app, fault string) *traffic {
	tr := &traffic{app: a}
	for i := range threadsPerApp {
		th := &thread{traffic: tr, acknowledged: map[string]string{}, inDoubt: map[string][]string{}}
		th.keys = spaced(fmt.Sprintf("%s:%s:%d", a.name, fault, i), keysPerThread, 700*i)
		for _, key := range th.keys {
			th.write(key)
		}
		tr.threads = append(tr.threads, th)
		tr.running.Go(th.run)
	}
	return tr
}

// run goes on until it has been through all its keys without a failure.
func (th *thread) run() {
	for step := 0; th.streak < len(th.keys) && !th.app.Died(); step++ {
		th.mu.Lock()
		over, deadline := !th.faultOver.IsZero(), th.deadline
		th.mu.Unlock()
		if over && time.Now().After(deadline) {
			return
		}
		// The first read may go to another master than the last did, and the second leaves a copy there.
		key := th.keys[step%len(th.keys)]
		worked := []bool{th.read(key), th.write(key), th.read(key), th.create(fmt.Sprint(key, step))}
		if th.streak++; !over || slices.Contains(worked, false) {
			th.streak = 0
		}
		time.Sleep(pause)
	}
}

func (th *thread) request(op, key string) (id, value string, worked bool) {
	began, c := time.Now(), th.app.begin(op, key)
	c.limit = tooSlow
	values, err := c.wait()
	if err == nil && op == "pipeline" && values[0] != c.id { // some clients give each of its commands a result of its own
		err = errors.New("pipeline: the write was not read back")
	}
	th.mu.Lock()
	defer th.mu.Unlock()
	th.slowest = max(th.slowest, time.Since(began))
	if err != nil {
		th.failed, th.lastFailure = th.failed+1, err
		return c.id, "", false
	}
	return c.id, values[0], true
}

func (th *thread) write(key string) bool {
	id, _, worked := th.request("set", key)
	if worked {
		th.acknowledged[key] = id
	} else {
		th.inDoubt[key] = append(th.inDoubt[key], id)
	}
	return worked
}

func (th *thread) read(key string) bool {
	_, value, worked := th.request("get", key)
	if worked && value != th.acknowledged[key] && !slices.Contains(th.inDoubt[key], value) {
		th.mu.Lock()
		defer th.mu.Unlock()
		th.oldValue = fmt.Errorf("read %q from %s after writing %q", value, key, th.acknowledged[key])
	}
	return worked
}

func (th *thread) create(key string) bool {
	_, _, worked := th.request("pipeline", key)
	if worked {
		th.mu.Lock()
		defer th.mu.Unlock()
		th.written = append(th.written, key)
	}
	return worked
}

// end gives the threads a time to recover in.
func (tr *traffic) end(limit time.Duration) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.faultOver, tr.deadline = time.Now(), time.Now().Add(limit)
}

// verdict waits for the threads, and says what harm the fault did.
func (tr *traffic) verdict(s side) error {
	tr.running.Wait()
	if tr.app.Died() {
		return tr.app.death()
	}
	var stuck error
	if slices.ContainsFunc(tr.threads, func(th *thread) bool { return th.streak < len(th.keys) }) {
		stuck = fmt.Errorf("did not recover: %w", cmp.Or(tr.lastFailure, errors.New("too slow")))
	}
	return cmp.Or(missing(tr.written, stored(s), "in Redis though acknowledged"), tr.oldValue, stuck)
}

func (tr *traffic) String() string {
	return fmt.Sprintf("%d failed, %.1f s", tr.failed, tr.slowest.Seconds())
}
