package tiers

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/internal/fields"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/slots"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// A node that starts asks its peers which keys are hot. It reads those from Redis, or in an outage adopts their copies.

const (
	// longestArrival bounds what this adds to the time until the node is ready.
	longestArrival = 10 * time.Second
	// Behind a load balancer every node has much the same keys, so a few speak for all.
	peersAskedForHotKeys = 3
	// The bounds of what one peer names.
	mostHotNames, hotNamesBytes, mostHotQuestions = 250_000, 16 << 20, 16
	// One batch is read at a time, with a pause after it. A larger value would hold up the clients' reads.
	preloadedAtOnce, preloadedBytes, preloadPause = 256, 1 << 20, time.Millisecond
	// roomInOutage leaves the rest of L1 for the copies of nodes that leave.
	roomInOutage = 0.5
)

// hotKey is a key that a peer has a copy of.
type hotKey struct {
	key       local.Key
	want      value.Want
	size      int
	questions []string
	holder    string
	shared    bool // another peer has named it too
}

// KeptRead describes the command with that name and those arguments after its key, if its reply may be kept.
type KeptRead func(name string, args [][]byte) (_ Asked, ok bool)

// Arrive begins that. It comes after the cluster has started.
func (t *Tiers) Arrive(describe KeptRead) {
	if !t.Peers.HasPeers() || !t.l2.holdsPlainKeys() || t.Config().L1.Memory == 0 {
		return
	}
	t.copies.arriving.Store(true)
	t.background.Go(func() {
		ctx, cancel := context.WithTimeout(t.ctx, longestArrival)
		defer cancel()
		context.AfterFunc(ctx, func() { t.copies.arriving.Store(false) }) // a read of a frozen Redis may outlast it
		// Until then a peer's handover could take the copies away again.
		if keys := t.askForHotKeys(ctx); len(keys) > 0 && t.Peers.AwaitInStep(ctx) {
			t.takeHotKeys(ctx, keys, describe)
			t.log.Info("took the peers' hot keys", "named", len(keys), "copies", t.L1.Stats().Values, "out_of_time", ctx.Err() != nil)
		}
	})
}

// Arrived reports that the node has the hot keys, or has given up on them.
func (t *Tiers) Arrived() bool { return !t.copies.arriving.Load() }

// askForHotKeys puts first the keys of the slots that this node is about to hold, of which every peer has some.
func (t *Tiers) askForHotKeys(ctx context.Context) (keys []hotKey) {
	ctx, cancel := context.WithTimeout(ctx, longestArrival/2)
	defer cancel()
	named := make(map[local.Key]int)
	ask := func(lenders []cluster.Member, most int, ofSlots string) (warm int) {
		request := fields.AppendText(binary.AppendUvarint(t.copiesRequest(askHotKeys), uint64(most)), ofSlots)
		var lists [][]hotKey
		for _, a := range t.askUntilKnown(ctx, lenders, request) {
			if list := decode(a.Reply).hotKeys(a.Node); len(list) > 0 {
				lists, warm = append(lists, list), warm+1
			}
		}
		for rank := 0; len(lists) > 0; rank++ {
			lists = slices.DeleteFunc(lists, func(list []hotKey) bool { return rank >= len(list) })
			for _, list := range lists {
				k := list[rank]
				if named[k.key] == 0 {
					keys = append(keys, k)
					named[k.key] = len(keys)
				}
				first := &keys[named[k.key]-1]
				if first.shared = first.shared || first.holder != k.holder; first.want == value.WantTTL {
					first.want, first.size = k.want, k.size
				}
			}
		}
		return warm
	}
	lenders := t.awaitLenders(ctx)
	if layout := t.Slots().Review(); layout != nil && len(lenders) > 0 {
		addrs := []string{layout.Addr}
		for _, h := range layout.Holders {
			if h.Addr != layout.Addr {
				addrs = append(addrs, h.Addr)
			}
		}
		ask(lenders, mostHotNames*min(peersAskedForHotKeys, len(lenders))/len(lenders), slots.Share(addrs).SlotsOf(layout.Addr).String())
	}
	rand.Shuffle(len(lenders), func(i, j int) { lenders[i], lenders[j] = lenders[j], lenders[i] })
	for wanted := peersAskedForHotKeys; wanted > 0 && len(lenders) > 0; { // one that names nothing speaks for no other
		some := lenders[:min(wanted, len(lenders))]
		wanted, lenders = wanted-ask(some, mostHotNames, ""), lenders[len(some):]
	}
	return keys
}

// askUntilKnown asks again those who have yet to find that this node has their Redis.
func (t *Tiers) askUntilKnown(ctx context.Context, members []cluster.Member, request []byte) (answers []cluster.Answer) {
	for try := 0; len(members) > 0 && try < borrowingTries && (try == 0 || change.Pause(ctx, firstBorrowingPause<<try, nil)); try++ {
		var again []cluster.Member
		for i, a := range t.Peers.AskEach(ctx, cluster.Copies, members, request) {
			if errors.Is(a.Err, errNotNow) || errors.Is(a.Err, errOtherRedis) {
				again = append(again, members[i])
			} else {
				answers = append(answers, a)
			}
		}
		members = again
	}
	return answers
}

// awaitLenders allows a moment for the first hello, and for the proof that a peer has this node's Redis.
func (t *Tiers) awaitLenders(ctx context.Context) []cluster.Member {
	ctx, cancel := context.WithTimeout(ctx, min(t.timeout, time.Second))
	defer cancel()
	for t.Peers.AwaitInStep(ctx) && t.Peers.HasPeers() && len(t.lenders()) == 0 && change.Pause(ctx, time.Millisecond, nil) {
	}
	return t.lenders()
}

// serveHotKeys takes how many keys are wanted, and a set of slots or nothing. It replies with a record for each.
func (t *Tiers) serveHotKeys(d *decoder) (reply []byte, _ error) {
	most, ofSlots := min(d.count(), mostHotNames), string(d.Text())
	if d.Bad {
		return nil, errMalformed
	}
	if !t.Arrived() { // a part of the hot keys would pass for all
		return nil, nil
	}
	set, now := slots.ParseSet(ofSlots), local.Now()
	for _, e := range t.L1.ByHeat(most, func(e *local.Entry) bool {
		onlyWritten := e.Unconfirmed && !e.WasHit() && !t.link(e.Key()).Down()
		return !onlyWritten && (e.Loader == 0 || e.Kind != value.Absent) && (now < e.Expires || e.Loader != 0) &&
			(ofSlots == "" || set.Has(upstream.Slot(e.Key().Name())))
	}) {
		if reply = appendHotKey(reply, e); len(reply) >= hotNamesBytes {
			break
		}
	}
	return reply, nil
}

func (t *Tiers) takeHotKeys(ctx context.Context, keys []hotKey, describe KeptRead) {
	keys = slices.DeleteFunc(keys, func(k hotKey) bool {
		return k.size > preloadedBytes || !t.L1.Fits(k.key, k.size) || t.bindingOf(k.key) == nil && !t.Caches(k.key.Name())
	})
	linkOf := func(k hotKey) *upstream.Link { return t.link(k.key) }
	for link := range groupBy(keys, linkOf) {
		t.awaitLink(ctx, func() bool { return link.Down() || t.L1.Vouches(link.Source()) })
	}
	room := t.L1.Room(roomToSpare)
	if !t.Redis.AllUp() {
		keys, room = leavingRoomToInherit(keys, t.L1.Room(1)), t.L1.Room(roomInOutage)
	}
	for i, k := range keys {
		if room -= local.Weight(k.key, k.size); room < 0 {
			keys = keys[:i]
			break
		}
	}
	for _, k := range keys { // first, since to widen a prefix leaves no earlier copy fresh
		if len(k.questions) == 0 && ctx.Err() == nil {
			t.track(k.key)
		}
	}
	size := func(k hotKey) int { return k.size }
	for batch := range inBatches(keys, adoptedAtOnce, lentAtOnce, size) {
		for link, theirs := range groupBy(batch, linkOf) {
			if link.Down() && ctx.Err() == nil {
				t.adoptHotKeys(ctx, theirs)
				continue
			}
			for some := range inBatches(theirs, preloadedAtOnce, preloadedBytes, size) {
				if !change.Pause(ctx, preloadPause, nil) {
					return
				}
				t.preloadValues(link, some)
				t.preloadReplies(ctx, some, describe)
			}
		}
	}
}

// leavingRoomToInherit is the first of the keys: as many as leave room for the rest of what only one peer holds, whichever stops next.
func leavingRoomToInherit(keys []hotKey, room int) []hotKey {
	sole := make(map[string]int)
	for _, k := range keys {
		if !k.shared {
			sole[k.holder] += local.Weight(k.key, k.size)
		}
	}
	for i, k := range keys {
		weight := local.Weight(k.key, k.size)
		room -= weight
		for peer, rest := range sole {
			if peer == k.holder && !k.shared {
				sole[peer] -= weight
			} else if rest > room {
				return keys[:i]
			}
		}
	}
	return keys
}

func (t *Tiers) adoptHotKeys(ctx context.Context, keys []hotKey) {
	var batch []*adoption
	for _, k := range keys {
		if w, ok := t.wishFor(Sought{Key: k.key}); ok {
			batch = append(batch, &adoption{wish: w.entire(), holder: k.holder})
		}
	}
	_ = t.adopt(ctx, batch) // what it lacks can still be borrowed
}

// preloadValues makes copies of what Redis holds, by flights that nobody joins and that load nothing.
func (t *Tiers) preloadValues(link *upstream.Link, keys []hotKey) {
	var flights []*flight
	var lookups []*upstream.Lookup
	for _, k := range keys {
		f := t.planFlight(k.key, k.want)
		if k.want == value.WantTTL && len(k.questions) > 0 || !f.trustsRedis() || t.copyOf(k.key, f.binding, fresh) != nil {
			continue
		}
		s := t.shardOf(k.key)
		s.Lock()
		f.guard, f.hadCopy = s.hold(k.key), true
		s.Unlock()
		lookup := f.lookUpAgain()
		lookup.Largest, lookup.Nearby = 2*k.size+4*preloadedBytes/len(keys), t.nearby(k.key) != nil
		flights, lookups = append(flights, f), append(lookups, lookup)
	}
	if len(lookups) == 0 { // a call with no command would swallow the link's replies
		return
	}
	link.ReadAll(lookups, false)
	for i, f := range flights {
		f.finish(Answer{}, func() {
			if found := lookups[i].Found; found != nil && f.keepFound(found) != nil {
				t.countCopies(CopiesPreloaded, 1)
			}
		})
	}
}

// preloadReplies asks Redis the questions whose replies the peer has kept, as a client would.
func (t *Tiers) preloadReplies(ctx context.Context, keys []hotKey, describe KeptRead) {
	client := t.NewClient("", nil, func(func()) bool { return false })
	defer client.Close()
	client.Begin()
	var sent []*Command
	var answered WaitGroup
	for _, k := range keys {
		for _, q := range k.questions {
			parsed, _ := value.ParseQuestion([]byte(q))
			asked, ok := describe(parsed.Name, parsed.Args)
			if proto := resp.Protocol(parsed.Proto); !ok || proto != resp.RESP2 && proto != resp.RESP3 || t.bindingOf(k.key) != nil || ctx.Err() != nil {
				continue
			}
			asked.Key, asked.Question = k.key, value.Question(q)
			cmd := &Command{Request: Request{
				Need: route.Need{Place: t.Redis.PlaceOf(k.key.Name()), DB: k.key.DB(), Proto: resp.Protocol(parsed.Proto), Kind: route.Read}, Changes: Changes{ReadOnly: true},
			}}
			if client.Ask(cmd, asked); cmd.Asked.Question == nil {
				break
			}
			cmd.Wire = resp.AppendCommand(cmd.Wire, append([][]byte{[]byte(parsed.Name), []byte(k.key.Name())}, parsed.Args...)...)
			cmd.Count, cmd.Nearby = cmd.Count+1, t.nearby(k.key)
			answered.Add(1)
			if client.Do(&answered, cmd) != nil {
				answered.Notify()
				break
			}
			cmd.Abandon()
			sent = append(sent, cmd)
		}
	}
	answered.Wait()
	for _, cmd := range sent {
		client.Finish(cmd, cmd.Failed)
	}
}
