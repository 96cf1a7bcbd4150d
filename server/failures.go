package server

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Failure is a way in which a client's command can fail.
type Failure struct {
	// Code is the first word of the error reply, or in lower case something else.
	Code    string
	Meaning string
	// Own says that the client brings it on itself.
	Own bool
}

const (
	closedCode    = "closed"
	abandonedCode = "abandoned"
	otherCode     = "other"
	// leastTimeout tells a client that has given up from one that only sends, and never meant to wait.
	leastTimeout = 50 * time.Millisecond
)

// Failures has a fixed length, since a script can make up any code.
var Failures = [...]Failure{
	{"LOADING", "Redis is down or starting", false},
	{closedCode, "the connection is closed in place of a reply, since Redis was lost", false},
	{abandonedCode, "clients hang up before a slow reply, most likely on their own timeout", false},
	{"OOM", "Redis is full, or the node holds too many large requests", false},
	{"READONLY", "Redis is a replica", false},
	{"MISCONF", "Redis cannot save to its disk", false},
	{"NOREPLICAS", "Redis has too few replicas", false},
	{"BUSY", "Redis is busy with a script", false},
	{"MASTERDOWN", "Redis has lost its master", false},
	{"CLUSTERDOWN", "Redis Cluster is down", false},
	{"UNAVAILABLE", "a purge did not reach every tier", false},
	{"OVERLOADED", "loads are past the database's budget or limits.client_load_rate", false},
	{"LOADFAILED", "a loader's query fails", false},
	{"NOAUTH", "a password is missing", true},
	{"WRONGPASS", "clients give a wrong password", true},
	{"NOPERM", "a user's rules refuse them", true},
	{"WRONGTYPE", "the key holds another type", true},
	{"CROSSSLOT", "their keys are in different slots", true},
	{"EXECABORT", "a command of the transaction was refused", true},
	{"ERR", "Redis or the node refuses them, as for a wrong argument", true},
	{otherCode, "a script or a module gives an error of its own", true},
}

// FailureCounts is in the order of [Failures].
type FailureCounts [len(Failures)]uint64

type failureCounters [len(Failures)]atomic.Uint64

// count takes an error reply, or nil for a connection that is closed in its place.
func (f *failureCounters) count(reply resp.Value) {
	if reply == nil {
		f.add(closedCode)
	} else if code := reply.Code(); !isRoutine(code, reply) {
		f.add(code)
	}
}

// countWithin counts the first error among a transaction's results, since libraries raise it.
func (f *failureCounters) countWithin(results resp.Value) {
	if bytes.Contains(results, []byte("\r\n-")) { // most have none, and need no parsing
		elements := results.Elements()
		if at := slices.IndexFunc(elements, resp.Value.IsError); at >= 0 {
			f.count(elements[at])
		}
	}
}

// noteWait follows each turn of a connection's loop, and counts a client that hangs up after waiting in vain.
func (c *conn) noteWait(waiting bool) {
	switch {
	case !waiting || c.blocked.Load() != nil:
		c.waitsSince = 0
	case c.sock.Ended():
		if c.waitsSince != 0 && local.Now().Sub(c.waitsSince) >= leastTimeout && c.fate.Load() == open {
			c.srv.failures.add(abandonedCode)
		}
		c.waitsSince = 0
	case c.waitsSince == 0:
		c.waitsSince = local.Now()
	}
}

func (f *failureCounters) add(code string) {
	at := slices.IndexFunc(Failures[:], func(known Failure) bool { return known.Code == code })
	if at < 0 {
		at = len(Failures) - 1
	}
	f[at].Add(1)
}

// isRoutine reports an error that libraries expect, and deal with unseen by the application.
func isRoutine(code string, reply resp.Value) bool {
	switch code {
	case "MOVED", "ASK", "TRYAGAIN", "NOSCRIPT", "NOPROTO", "BUSYGROUP":
		return true
	}
	// A new connection tries what only some servers have.
	return bytes.HasSuffix(reply.Bytes(), []byte("Try CLIENT HELP.")) || bytes.Equal(reply, errClusterAbsent)
}

func (f *failureCounters) snapshot() (counts FailureCounts) {
	for i := range f {
		counts[i] = f[i].Load()
	}
	return counts
}
