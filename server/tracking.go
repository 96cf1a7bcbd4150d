package server

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
)

// Past either bound, keys are invalidated to make room, as Redis does.
const (
	maxTrackedReads = 250_000
	maxTrackedBytes = 16 << 20
)

// maxPrefixes bounds what one broadcasting client adds to the cost of every change.
const maxPrefixes = 1024

// tracking is one client's CLIENT TRACKING.
type tracking struct {
	optIn, optOut, noLoop bool
	broadcast             bool
	prefixes              []string
	stop                  func() // lets Redis stop reporting on the prefixes
	redirect              int64
	caching               bool // CLIENT CACHING came just before

	// These are nil once tracking is off, so that the table pins no connection.
	owner, to atomic.Pointer[client]
	user      atomic.Pointer[user] // the owner's, if it is restricted
}

// tracker tells clients that keep their own cache when it is out of date.
type tracker struct {
	clients atomic.Int64

	mu           sync.Mutex
	all          map[*tracking]struct{}
	broadcasting []*tracking
	readers      map[string]map[*tracking]struct{}
	reads, bytes int
}

// Changed invalidates a key.
func (t *tracker) Changed(name string) {
	if t.clients.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.invalidate(name)
	for _, client := range t.broadcasting {
		if slices.ContainsFunc(client.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) && client.user.Load().mayRead(name) {
			client.tell(&name)
		}
	}
}

func (t *tracker) invalidate(name string) {
	readers := t.readers[name]
	if readers == nil {
		return
	}
	delete(t.readers, name)
	t.reads, t.bytes = t.reads-len(readers), t.bytes-len(name)
	for client := range readers {
		client.tell(&name)
	}
}

// Flushed invalidates everything.
func (t *tracker) Flushed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.readers, t.reads, t.bytes = nil, 0, 0
	for client := range t.all {
		client.tell(nil)
	}
}

// tell sends the invalidation of a key, or of all keys.
func (t *tracking) tell(name *string) {
	owner, to := t.owner.Load(), t.to.Load()
	if owner == nil || to == nil {
		return
	}
	state := to.identity.snapshot()
	if state.gone {
		if owner.identity.snapshot().proto == resp.RESP3 {
			owner.push(redcon.AppendInt([]byte(">2\r\n$21\r\ntracking-redir-broken\r\n"), to.id))
		}
		return
	}
	message := []byte(">2\r\n$10\r\ninvalidate\r\n")
	if state.proto != resp.RESP3 {
		if !state.subscriber || t.redirect == 0 {
			return
		}
		message = []byte("*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n")
	}
	if name == nil {
		message = append(message, state.proto.Null()...)
	} else {
		message = resp.AppendCommand(message, *name)
	}
	if to.push(message); t.redirect != 0 {
		to.wake() // it may not expect pushes
	}
}

func (t *tracker) remember(name string, client *tracking) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for other := range t.readers {
		if t.reads < maxTrackedReads && t.bytes < maxTrackedBytes {
			break
		}
		t.invalidate(other)
	}
	if t.readers == nil {
		t.readers = make(map[string]map[*tracking]struct{})
	}
	readers := t.readers[name]
	if readers == nil {
		readers = make(map[*tracking]struct{})
		t.readers[strings.Clone(name)] = readers
		t.bytes += len(name)
	}
	before := len(readers)
	readers[client] = struct{}{}
	t.reads += len(readers) - before
}

// track comes before the read, so that no change can fall between the two.
func track(s *session, r *request) {
	t := s.tracking
	mayRead := r.spec.ReadOnly || r.effect == tiers.Anything
	if t.broadcast || !mayRead || r.is(namesChannels) || t.optIn && !t.caching || t.optOut && t.caching {
		return
	}
	for _, at := range r.keys {
		if name := view(r.args[at]); s.tiers.Track(s.db, name) {
			s.srv.tracker.remember(name, t)
		} else {
			t.tell(&name) // it follows the reply, so the client keeps nothing that the node cannot vouch for
		}
	}
}

func stopTracking(s *session) {
	t, client := &s.srv.tracker, s.tracking
	if client == nil {
		return
	}
	if client.broadcast {
		client.stop()
	}
	client.owner.Store(nil)
	client.to.Store(nil)
	t.mu.Lock()
	delete(t.all, client)
	t.broadcasting = slices.DeleteFunc(t.broadcasting, func(other *tracking) bool { return other == client })
	if t.clients.Add(-1) == 0 {
		t.readers, t.reads, t.bytes = nil, 0, 0
	}
	t.mu.Unlock()
	s.tracking = nil
}

func clientTracking(s *session, r *request) []byte {
	next, refusal := parseTracking(s, r.args[3:])
	switch {
	case refusal != "":
	case isWord(r.args[2], "OFF"):
		stopTracking(s)
	case !isWord(r.args[2], "ON"):
		return errSyntax
	default:
		refusal = startTracking(s, next)
	}
	if refusal != "" {
		return resp.Error(refusal)
	}
	return resp.OK
}

func parseTracking(s *session, options [][]byte) (t *tracking, refusal string) {
	t = &tracking{}
	t.user.Store(s.access.restricted)
	t.owner.Store(&s.client)
	t.to.Store(&s.client)
	for i := 0; i < len(options); i++ {
		switch option, hasValue := options[i], i+1 < len(options); {
		case isWord(option, "BCAST"):
			t.broadcast = true
		case isWord(option, "OPTIN"):
			t.optIn = true
		case isWord(option, "OPTOUT"):
			t.optOut = true
		case isWord(option, "NOLOOP"):
			t.noLoop = true
		case isWord(option, "PREFIX") && hasValue:
			i++
			t.prefixes = append(t.prefixes, string(options[i]))
		case isWord(option, "REDIRECT") && hasValue:
			i++
			var ok bool
			if t.redirect, ok = integer(options[i]); !ok {
				return nil, "ERR value is not an integer or out of range"
			}
			if t.to.Store(s.srv.client(t.redirect)); t.to.Load() == nil {
				return nil, "ERR The client ID you want redirect to does not exist"
			}
		default:
			return nil, "ERR syntax error"
		}
	}
	return t, ""
}

func startTracking(s *session, next *tracking) (refusal string) {
	old := s.tracking
	switch {
	case len(next.prefixes) > 0 && !next.broadcast:
		return "ERR PREFIX option requires BCAST mode to be enabled"
	case old != nil && old.broadcast != next.broadcast:
		return "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and then re-enabling it with a different mode."
	case next.broadcast && (next.optIn || next.optOut):
		return "ERR OPTIN and OPTOUT are not compatible with BCAST"
	case next.optIn && next.optOut:
		return "ERR You can't specify both OPTIN mode and OPTOUT mode"
	case old != nil && (old.optIn && next.optOut || old.optOut && next.optIn):
		return "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then re-enabling it with a different mode."
	}
	if refusal = next.overlap(old); refusal != "" {
		return refusal
	}
	if next.broadcast && len(next.prefixes) == 0 {
		next.prefixes = []string{""}
	}
	if next.broadcast {
		prefixes := next.prefixes
		if old != nil {
			prefixes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.prefixes, prefixes))))
		}
		var ok bool
		if next.stop, ok = s.tiers.TrackPrefixes(prefixes); !ok {
			return "ERR the node does not hear of every change under that prefix: see l1.prefixes and upstream.tracking"
		}
		next.prefixes = prefixes
	}
	t := &s.srv.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if old != nil { // the keys that it has read stay tracked
		old.optIn, old.optOut, old.noLoop, old.redirect = next.optIn, next.optOut, next.noLoop, next.redirect
		if old.broadcast {
			old.stop()
			old.prefixes, old.stop = next.prefixes, next.stop
		}
		old.to.Store(next.to.Load())
		return ""
	}
	if t.all == nil {
		t.all = make(map[*tracking]struct{})
	}
	if t.all[next] = struct{}{}; next.broadcast {
		t.broadcasting = append(t.broadcasting, next)
	}
	t.clients.Add(1)
	s.tracking = next
	return ""
}

// overlap refuses prefixes of which one begins another.
func (t *tracking) overlap(old *tracking) (refusal string) {
	const text = "ERR Prefix '%s' overlaps with %s prefix '%s'. Prefixes for a single client must not overlap."
	var existing []string
	if old != nil {
		existing = old.prefixes
	}
	if len(existing)+len(t.prefixes) > maxPrefixes {
		return fmt.Sprintf("ERR a client may track at most %d prefixes", maxPrefixes)
	}
	for i, prefix := range t.prefixes {
		overlaps := func(other string) bool { return strings.HasPrefix(prefix, other) || strings.HasPrefix(other, prefix) }
		if at := slices.IndexFunc(existing, overlaps); at >= 0 {
			return fmt.Sprintf(text, prefix, "an existing", existing[at])
		}
		if at := slices.IndexFunc(t.prefixes[i+1:], overlaps); at >= 0 {
			return fmt.Sprintf(text, prefix, "another provided", t.prefixes[i+1+at])
		}
	}
	return ""
}

func clientCaching(s *session, r *request) []byte {
	t, yes, no := s.tracking, isWord(r.args[2], "YES"), isWord(r.args[2], "NO")
	switch {
	case t == nil:
		return resp.Error("ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case yes && !t.optIn:
		return resp.Error("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case no && !t.optOut:
		return resp.Error("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !yes && !no:
		return errSyntax
	}
	t.caching = true
	return resp.OK
}

func redirection(s *session) int64 {
	if s.tracking == nil {
		return -1
	}
	return s.tracking.redirect
}

func clientTrackingInfo(s *session, _ *request) []byte {
	flags, prefixes := []string{"off"}, []string(nil)
	if t := s.tracking; t != nil {
		flags, prefixes = []string{"on"}, t.prefixes
		for _, flag := range []struct {
			on   bool
			name string
		}{
			{t.broadcast, "bcast"}, {t.optIn, "optin"}, {t.optIn && t.caching, "caching-yes"},
			{t.optOut, "optout"}, {t.optOut && t.caching, "caching-no"}, {t.noLoop, "noloop"},
			{t.to.Load().identity.snapshot().gone, "broken_redirect"},
		} {
			if flag.on {
				flags = append(flags, flag.name)
			}
		}
	}
	out := s.proto.AppendSet(resp.AppendBulk(s.proto.AppendMap(nil, 3), "flags"), len(flags))
	for _, flag := range flags {
		out = resp.AppendBulk(out, flag)
	}
	out = redcon.AppendInt(resp.AppendBulk(out, "redirect"), redirection(s))
	return resp.AppendCommand(resp.AppendBulk(out, "prefixes"), prefixes...)
}
