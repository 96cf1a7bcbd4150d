package watch_test

import (
	"slices"
	"time"

	e2e "tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const settle = 500 * time.Millisecond

// holds reports whether Redis or any node has a value of the key. It takes no lease.
func (s *shop) holds(key string) bool {
	return s.redis.Do("EXISTS", key).String() == "1" ||
		slices.ContainsFunc(s.nodes, func(n *testbed.Node) bool { return e2e.Explain(s.t, n, key, "l1") != "no copy" })
}

func (s *shop) awaitGone(key string) {
	s.t.Helper()
	testbed.Eventually(s.t, key+" is removed", func() bool { return !s.holds(key) })
}

func (s *shop) computedKeys() {
	a, b := s.nodes[0], s.nodes[1]
	e2e.Want(s.t, a, e2e.Nil, "GET", "page:1")
	e2e.Want(s.t, b, "OK", "SET", "page:1", "old")
	for _, n := range s.nodes {
		e2e.Want(s.t, n, "old", "GET", "page:1")
	}
	e2e.Want(s.t, a, e2e.Nil, "GET", "page:2")

	// Commits are applied in order, so the second shows when the first has been.
	s.db.Exec("UPDATE articles SET edits = edits + 1 WHERE id = 2")
	s.db.Exec("UPDATE articles SET edits = edits + 1 WHERE id = 1")
	s.awaitGone("page:1")
	e2e.Want(s.t, b, "OK", "SET", "page:2", "overtaken")
	if s.holds("page:2") {
		s.t.Error("a computation that a commit overtook left its value")
	}

	e2e.Want(s.t, a, e2e.Nil, "GET", "page:2")
	e2e.Want(s.t, b, "OK", "SET", "page:2", "new")
	e2e.Want(s.t, a, "new", "GET", "page:2")
}

// computedKeysSettle tries again if the machine was too slow, or the repeat of an earlier delete came between.
func (s *shop) computedKeysSettle() {
	testbed.Eventually(s.t, "a delete is repeated, and an earlier SET is not", func() bool {
		e2e.Want(s.t, s.nodes[0], "OK", "SET", "replicated:3", "kept")
		e2e.Want(s.t, s.nodes[0], "OK", "SET", "replicated:1", "old")
		began := time.Now()
		s.db.Exec("UPDATE articles SET edits = edits + 1 WHERE id = 1")
		s.awaitGone("replicated:1")
		e2e.Want(s.t, s.nodes[1], "OK", "SET", "replicated:1", "from a lagging replica")
		if !s.holds("replicated:1") || time.Since(began) >= settle {
			return false
		}
		s.awaitGone("replicated:1")
		return s.nodes[2].Do("GET", "replicated:3").String() == "kept"
	})
}
