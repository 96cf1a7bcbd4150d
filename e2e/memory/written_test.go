package memory_test

import (
	"testing"

	"tiercache/e2e/internal/shop"
)

func TestValueComputedInAnOutageOutlivesARollingRestart(t *testing.T) {
	r := newRig(t, 3, "", `computed: {page: {key: "page:<id:int>"}}`)
	r.killRedis()
	shop.Want(t, r.nodes[0], "OK", "SET", "page:1", "text")
	for _, restarted := range r.nodes {
		r.restart(restarted)
		for _, n := range r.nodes {
			shop.Want(t, n, "text", "GET", "page:1")
		}
	}
}
