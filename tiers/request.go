package tiers

import (
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// Effect is what a write does to its keys, as far as that matters here.
type Effect uint8

// The effects.
const (
	Alters   Effect = iota // may leave a value with no TTL
	Expiring               // leaves a value with a TTL
	Deletes
	SetsTTL
	Anything // a script or a transaction, which may change or delete
)

// Request is what a client asks of Redis.
type Request struct {
	route.Need
	// Wire is Count encoded commands. Of their replies, the last is the client's.
	Wire  []byte
	Count int
	// Whole says that the reply is needed in one piece, however large.
	Whole bool
	// Uploaded says that the request has gone ahead on its connection, and Wire is only its end.
	Uploaded bool
	// Stay keeps it on its connection, whatever Redis Cluster says.
	Stay bool
	// Unsent says that Redis is down, and the request is not to wait for it.
	Unsent bool
	// Nearby is the keys of a read that a replica could answer: see AppendNearby.
	Nearby []upstream.Bucket
	// Asked has a Question if the reply is to be kept.
	Asked Asked
	Changes
}

// Changes is what a request may do to keys.
type Changes struct {
	// ReadOnly says that it does not matter whether a lost command was run.
	ReadOnly bool
	// ListsKeys says that its reply depends on which keys Redis holds.
	ListsKeys bool
	Writes    []local.Key
	Effect    Effect
	// Flush says that any key may change.
	Flush bool
	// Undeclared says that keys besides Writes may change, as in a script.
	Undeclared bool
	// Hands, which is set only before a replica, reports whether a whole reply gives its client a job or a lock.
	Hands func(reply resp.Value) bool
	// Value, if set, is what a plain SET stores, encoded. It lives for TTLMillis, unless that is 0.
	Value     []byte
	TTLMillis int64
	// Computed is its SETs and deletes of computed keys. If it does nothing else, InOutage is its reply while Redis is down.
	Computed []ComputedChange
	InOutage resp.Value
}

// Result is what became of a request.
type Result struct {
	// Reply is Redis's, or an error reply of our own. If Rest is set, it is only the start.
	Reply resp.Value
	Rest  *upstream.Rest
	// Failed says that Redis gave no reply.
	Failed bool
	// Redirected says that Redis Cluster ran none of it, since its slot has moved.
	Redirected bool
}
