//go:build clients

package cluster_test

import (
	"strconv"
	"strings"

	"tiercache/internal/testbed"
)

const masterCount = 3

// A side is a cluster of three masters: nodes, or the control.
type side interface {
	// masters is those that are running. The first is the apps' seed.
	masters() []master
	// stores is the servers that hold the keys.
	stores() []master

	// kill is kill -9 of the seed, and revive starts it again. Each returns once the cluster has adapted.
	kill()
	revive()
	// roll restarts every server in turn with SIGTERM, and calls linger while each master is down and once it is back.
	roll(linger func())
}

type master struct {
	testbed.Endpoint
	// reads counts those that it has answered with a value or nil.
	reads func() int
}

// sumOf adds up the fields of INFO whose names have a prefix.
func sumOf(info map[string]string, prefix string) (sum int) {
	for name, value := range info {
		if n, err := strconv.Atoi(value); err == nil && strings.HasPrefix(name, prefix) {
			sum += n
		}
	}
	return sum
}

func redisMaster(r *testbed.Redis) master {
	return master{r.Endpoint, func() int { return sumOf(r.InfoSection("stats"), "keyspace_") }}
}

// stored is the apps' keys, as Redis has them.
func stored(s side) map[string]bool {
	keys := map[string]bool{}
	for _, store := range s.stores() {
		for _, key := range store.Do("KEYS", "*").Elements() {
			keys[key.String()] = true
		}
	}
	return keys
}
