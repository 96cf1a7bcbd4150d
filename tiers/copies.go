package tiers

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/fields"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
)

// The nodes' copies are one memory. While Redis is down, a read that has none borrows one (borrow.go) from the peer
// that holds it (holders.go, lend.go, outages.go), and the node then gets one of its own (adopt.go). A node that starts is given
// the hot keys (arrive.go), and one that leaves passes on what only it holds (leave.go). This file is their service.

// sharedCopies is the state of all that.
type sharedCopies struct {
	borrower
	holders
	adopter
	outages
	arriving, leaving atomic.Bool
}

// CopyEvent is something that is counted of the copies that pass between nodes.
type CopyEvent uint8

// The events. Each counts keys.
const (
	CopiesLent      CopyEvent = iota // sent to a peer, for its reader or to keep
	CopiesSearched                   // asked of every peer, by their owner or by a node that leaves
	CopiesNotFound                   // sought for a reader in vain
	CopiesAdopted                    // a peer's, and now this node's too
	CopiesPreloaded                  // named by a peer at the start, and read from Redis
	CopyEvents                       // how many there are
)

func (e CopyEvent) String() string {
	return [CopyEvents]string{"lent", "searched", "not_found", "adopted", "preloaded"}[e]
}

func (t *Tiers) countCopies(event CopyEvent, keys int) { t.counts.copies[event].Add(uint64(keys)) }

// A request is one of these numbers, the asker's name, its placeOfRedis, and then what the function takes.
const (
	askHolds     byte = 1 // serveHolds
	askLocate    byte = 2 // serveLocate
	askLend      byte = 3 // serveLend
	askDelivered byte = 4 // awaitOwnDeliveries
	askAdopt     byte = 5 // serveAdopt
	askHotKeys   byte = 6 // serveHotKeys
	askHeard     byte = 7 // serveHeard
)

// errNotNow is a refusal that may soon pass. Any other, such as that of a node which lacks the service, will not.
var errNotNow = cluster.RemoteError("not now: this node may have missed invalidations")

var (
	errOtherRedis = cluster.RemoteError("the asker is not known to have this node's Redis")
	errMalformed  = errors.New("a malformed message about copies")
)

func (t *Tiers) copiesService() cluster.Service {
	t.copies.searching = make(chan struct{}, 1)
	return cluster.Service{OnRequest: t.serveCopies, OnRound: func() { t.heard(); t.compareOutagesSoon() }}
}

func (t *Tiers) serveCopies(ctx context.Context, request []byte) ([]byte, error) {
	d := decode(request)
	kind, from, place := d.upTo(askHeard), string(d.Text()), d.Number()
	switch {
	case d.Bad:
		return nil, errMalformed
	case kind == askDelivered:
		return nil, t.awaitOwnDeliveries(ctx)
	case t.Peers.TraitsOf(from) == nil: // it has yet to be introduced
		return nil, errNotNow
	case !t.sharesCopiesWith(from, place):
		return nil, errOtherRedis
	}
	switch kind {
	case askHolds:
		return t.serveHolds(d)
	case askLocate:
		return t.serveLocate(ctx, d)
	case askLend:
		return t.serveLend(d)
	case askAdopt:
		return t.serveAdopt(ctx, from, d)
	case askHotKeys:
		return t.serveHotKeys(d)
	case askHeard:
		return t.serveHeard(), nil
	}
	return nil, errMalformed
}

// stranded reports a key for which neither Redis nor this node's replica answers.
func (t *Tiers) stranded(key local.Key) bool {
	return t.link(key).Down() && !t.replicaServes(key)
}

// sharesCopiesWith wants proof that a node has this one's Redis. One that started
// in the outage can have none, so it must at least have been given the same address.
func (t *Tiers) sharesCopiesWith(node string, place uint64) bool {
	cfg := t.Config().Upstream
	return cfg != nil && t.sameRedis().Includes(node) && (t.vetter.RelatedRedis(node) || place == placeOfRedis(cfg))
}

// placeOfRedis is equal on two nodes that look for Redis in the same place.
func placeOfRedis(cfg *conf.Upstream) uint64 {
	switch {
	case cfg == nil:
		return 0
	case cfg.Sentinel != nil:
		return xxhash.Sum64String(fmt.Sprint(cfg.Sentinel.Master, slices.Sorted(slices.Values(cfg.Sentinel.Addrs))))
	case cfg.Cluster != nil:
		return xxhash.Sum64String(fmt.Sprint(slices.Sorted(slices.Values(cfg.Cluster.Addrs))))
	}
	return xxhash.Sum64String(cfg.Addr)
}

func (t *Tiers) sameRedis() cluster.Group { return t.Peers.Sharing(peers.SameRedis) }

// lenders is the other members that may have this node's Redis, and are not lagging.
func (t *Tiers) lenders() []cluster.Member {
	return slices.DeleteFunc(t.sameRedis().Members(), func(m cluster.Member) bool { return m.Self || m.Lagging })
}

func (t *Tiers) copiesRequest(kind byte) []byte {
	return binary.AppendUvarint(fields.AppendText([]byte{kind}, t.Peers.Name()), placeOfRedis(t.Config().Upstream))
}

// refusesForGood reports an error that asking again would not cure.
func refusesForGood(err error) bool {
	refusal, ok := errors.AsType[cluster.RemoteError](err)
	return ok && refusal != errNotNow
}

// forEachGroup runs do for all the groups at once, and waits for them.
func forEachGroup[K comparable, T any](groups map[K][]T, do func(K, []T)) {
	var all sync.WaitGroup
	for key, items := range groups {
		all.Go(func() { do(key, items) })
	}
	all.Wait()
}
