package tiers

import (
	"errors"
	"fmt"

	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Origin is where an answer came from.
type Origin uint8

// The origins.
const (
	FromL1       Origin = iota // a fresh copy
	FromRedis                  // read from Redis
	FromSQL                    // a load, by this node or the key's owner
	FromStale                  // a copy that Redis does not vouch for
	FromPeer                   // another node's copy, while Redis is down
	FromAbsent                 // a remembered "no such key"
	FromBloom                  // the Bloom filter's "no such row"
	FromFallback               // the loader's fallback
	FromLease                  // nil, for a reader that is to compute the value
	FromError
	Origins // how many there are
)

func (o Origin) String() string {
	return [Origins]string{"l1", "redis", "sql", "stale", "peer", "absent", "bloom", "fallback", "lease", "error"}[o]
}

// Withheld is why a read must be made again when its reply is due.
type Withheld uint8

// The reasons.
const (
	NoRoom   Withheld = iota + 1 // its account cannot pay for the value now
	TooLarge                     // the value can only be streamed
	NotRead                      // it was past its client's window
)

// Answer is what a read found.
type Answer struct {
	// Key, which may alias a copy, and Want are those of the read.
	Key local.Key
	// Body is encoded as a copy's is. For an absent key it is the loader's
	// replacement for nil, and beside Err it is the fallback, if there is one.
	Body []byte
	// Err is the error reply of a read that failed.
	Err          resp.Value
	Expires      local.Time
	Want         value.Want
	Kind         value.Kind
	FieldsExpire bool
	// InRedis says that Redis was seen to hold what the answer does.
	InRedis bool
	// Early says that a nil hides a value which is near its end.
	Early bool
	// IsReply says that Body is the whole reply to the read's Question.
	IsReply bool
	Origin  Origin
	// Withheld says why there is no answer yet. Nothing else is then set.
	Withheld Withheld
	loader   uint16
}

func answerOf(e *local.Entry, fresh bool) Answer {
	return Answer{
		Key: e.Key(), Body: e.Body(), Expires: e.Expires, Kind: e.Kind, FieldsExpire: e.Is(local.FieldsExpire),
		InRedis: fresh, Origin: originOf(e, fresh), loader: e.Loader,
	}
}

func originOf(e *local.Entry, fresh bool) Origin {
	switch {
	case e.Kind == value.Absent:
		return FromAbsent
	case fresh:
		return FromL1
	}
	return FromStale
}

// satisfies reports whether a copy holds what a read wants.
func satisfies(e *local.Entry, want value.Want) bool {
	return e.Kind.Answers(want) && (want != value.WantTTL || !e.Is(local.FieldsExpire))
}

var noSuchKey = Answer{Kind: value.Absent, Origin: FromAbsent}

func failure(reply resp.Value) Answer { return Answer{Err: reply, Origin: FromError} }

// The error replies. None names an address, SQL or a credential. LOADING is the
// one word that every client takes for "Redis is away, and ran none of this".
var (
	errNoCopy = resp.Error("LOADING Redis cannot be reached, and this node has no usable copy of the key")
	errUnread = resp.Error("LOADING Redis cannot be reached")
	// ErrUncertain stands for the reply to a write that may have reached Redis. A client is disconnected instead.
	ErrUncertain = resp.Error("UNAVAILABLE the connection to Redis was lost; the command may have been applied")
	// ErrNotApplied answers a command that certainly did not reach Redis.
	ErrNotApplied = resp.Error("LOADING Redis cannot be reached; the command was not applied")
)

func overloaded(b *binding, cause string) resp.Value {
	return resp.Error(fmt.Sprintf("OVERLOADED loader %s: %s", b.Name, cause))
}

func loadFailed(b *binding, cause string) resp.Value {
	return resp.Error(fmt.Sprintf("LOADFAILED loader %s: %s", b.Name, cause))
}

func loadError(b *binding, err error) resp.Value {
	if errors.Is(err, loader.ErrOverloaded) {
		return overloaded(b, loader.Cause(err))
	}
	return loadFailed(b, loader.Cause(err))
}
