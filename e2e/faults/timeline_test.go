package faults_test

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

// moment is the time since the tests began, on the one clock that clients and faults share.
type moment = time.Duration

const (
	never moment = math.MaxInt64
	// memory is how long windows and writes are kept. No request is under way for as long.
	memory = time.Minute
	// anyNode, in a window or in a question, stands for all of them.
	anyNode = -1
)

var epoch = time.Now()

func now() moment { return time.Since(epoch) }

// span is when a request was under way, or a condition held.
type span struct{ began, ended moment }

func (s span) String() string {
	if s.ended == never {
		return fmt.Sprintf("%.4fs onwards", s.began.Seconds())
	}
	return fmt.Sprintf("%.4fs to %.4fs", s.began.Seconds(), s.ended.Seconds())
}

func (s span) overlaps(o span) bool { return s.began <= o.ended && o.began <= s.ended }

// condition is something that a fault brings about, and that a promise names as its exception.
type condition int

const (
	faulty        condition = iota // any fault at all
	dead                           // the node is not running
	paused                         // the node is frozen, so what it has under way may time out
	cold                           // the node has restarted, and may have no copies
	apart                          // the node may have missed drops, and pushes too
	oldFallbacks                   // and a row that it has from then may still be the fallback for a failed load
	allApart                       // no node hears another, or is heard
	viewsDiffer                    // nodes may disagree on who is alive
	redisAway                      // Redis may not answer the node
	copiesDoubted                  // the node may know that it missed invalidations, and so have given up its plain copies
	redisChanges                   // Redis is coming or going, or differs between nodes
	sqlAway                        // loads may fail
	streamBehind                   // the change stream may not be followed
	conditions
)

type window struct {
	span
	node int
}

// timeline records when each condition held. A window opens before its fault is
// injected, so the checker can judge each reply as it arrives.
type timeline struct {
	mu      sync.RWMutex
	windows [conditions][]*window // in order of opening
}

// open returns the function that closes the window.
func (t *timeline) open(c condition, node int, at moment) (closeAt func(moment)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := &window{span{at, never}, node}
	t.windows[c] = append(slices.DeleteFunc(t.windows[c], func(old *window) bool { return old.ended < at-memory }), w)
	return func(at moment) {
		t.mu.Lock()
		defer t.mu.Unlock()
		w.ended = at
	}
}

func (t *timeline) holds(c condition, node int, during span) bool {
	return t.since(c, node, during) != never
}

// since is when the condition began that holds during the span, or never.
func (t *timeline) since(c condition, node int, during span) moment {
	t.mu.RLock()
	defer t.mu.RUnlock()
	began := never
	for _, w := range slices.Backward(t.windows[c]) {
		if (w.node == node || w.node == anyNode || node == anyNode) && w.overlaps(during) {
			began, during.began = w.began, min(during.began, w.began)
		}
	}
	return began
}

// lastCalm is the start of the latest stretch of that length, ending by the given moment, in which c never held.
func (t *timeline) lastCalm(c condition, length time.Duration, by moment) moment {
	for {
		began := t.since(c, anyNode, span{by - length, by})
		if began == never {
			return by - length
		}
		by = began - 1
	}
}
