//go:build clients

package computed_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"tiercache/internal/testbed"
)

// A worker is one thread, process or coroutine of an app, at the other end of a connection. It reads a request a line:
//
//	fetch KEY           the framework's own call, which computes on a miss
//	sync KEY            the same with Spring's sync = true
//	crowded KEY         the same on a client that has fewer connections than callers
//	many KEY...         the same for several keys
//	get KEY
//	delete KEY
//	clear -
//	lock KEY            "true" if it added the key
//	throttle KEY LIMIT  "true" for the first LIMIT requests of a second
//	visit USER SESSION  a request through the framework's throttle and its sessions in the cache; "-" has none yet. It returns the session.
//	plain KEY           write and read a key that is not computed
//
// It says "began", and in the end "ok VALUE" or "failed ERROR". To compute, it says "compute KEY" and serves requests until
// "return VALUE". So the test counts the computations, and decides what they do and when they end.
//
// A key lives for a second if its name contains "brief", and otherwise for five minutes.
type worker struct {
	conn  net.Conn
	lines *bufio.Scanner
	began func() // may be nil
}

var errUnanswered = errors.New("no answer")

// A computation makes the value of a key.
type computation func(key string) string

// A reply is what became of one request.
type reply struct {
	value          string
	err            error
	computed       bool
	sent, answered time.Time
}

func (r reply) took() time.Duration { return r.answered.Sub(r.sent) }

// ask sends a request, with a nil computation if it needs none.
func (w *worker) ask(compute computation, request ...string) reply {
	r := reply{sent: time.Now()}
	_ = w.conn.SetDeadline(r.sent.Add(testbed.Patience))
	fmt.Fprintln(w.conn, strings.Join(request, " ")) // a failed write shows in the read
	for r.err == nil && w.lines.Scan() {
		switch word, rest, _ := strings.Cut(w.lines.Text(), " "); word {
		case "began":
			if w.began != nil {
				w.began()
			}
		case "compute":
			r.computed = true
			fmt.Fprintln(w.conn, "return", compute(rest))
		case "ok":
			r.value, r.answered = rest, time.Now()
			return r
		default:
			r.err = fmt.Errorf("%s: %q", request, rest)
		}
	}
	if r.answered = time.Now(); r.err == nil {
		r.err = fmt.Errorf("%s: %w", request, errUnanswered)
		w.conn.Close() // a late answer must not pass for the next one
	}
	return r
}

// A list collects from many goroutines.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

// add returns the item's index.
func (l *list[T]) add(item T) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
	return len(l.items) - 1
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.items[:len(l.items):len(l.items)]
}

// A database records computations.
type database struct{ list[record] }

type record struct {
	key, value   string
	began, ended time.Time
}

// taking is a computation that lasts for d. Its value is the key, "=", and the time.
func (db *database) taking(d time.Duration) computation {
	return func(key string) string {
		began := time.Now()
		time.Sleep(d)
		value := fmt.Sprintf("%s=%d", key, began.UnixNano())
		db.add(record{key, value, began, time.Now()})
		return value
	}
}

func (db *database) made(value string) bool {
	return count(db.all(), func(c record) bool { return c.value == value }) > 0
}

// count is the number of computations of key that began in a period.
func (db *database) count(key string, from, until time.Time) int {
	return count(db.all(), func(c record) bool { return c.key == key && !c.began.Before(from) && c.began.Before(until) })
}

func count[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}

// together runs work once on each worker, all at the same time.
func together(workers []*worker, work func(i int, w *worker)) {
	var running sync.WaitGroup
	start := make(chan struct{})
	for i, w := range workers {
		running.Go(func() {
			<-start
			work(i, w)
		})
	}
	close(start)
	running.Wait()
}

// repeat has each worker do work again and again, until stop is called.
func repeat(workers []*worker, pause time.Duration, work func(i int, w *worker)) (stop func()) {
	var running sync.WaitGroup
	stopped := make(chan struct{})
	for i, w := range workers {
		running.Go(func() {
			for next := pause * time.Duration(i) / time.Duration(len(workers)); ; next = pause {
				select {
				case <-stopped:
					return
				case <-time.After(next):
					work(i, w)
				}
			}
		})
	}
	return sync.OnceFunc(func() {
		close(stopped)
		running.Wait()
	})
}
