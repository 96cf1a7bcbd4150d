package cluster

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

type answer struct {
	from string
	err  error
}

func (n *node) ask(key string) <-chan answer {
	answered := make(chan answer, 1)
	go func() {
		reply, err := n.Ask(n.t.Context(), Tiers, key, nil)
		answered <- answer{string(reply), err}
	}()
	return answered
}

func TestNodesAgreeOnEvenlySpreadOwners(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never)
	c := start(t, never, join(b))
	converge(a, b, c)
	owners, counts := map[string]string{}, map[string]int{}
	for i := range 9000 {
		key := "product:" + strconv.Itoa(i)
		owners[key], _ = a.Sharing("").Owner(key)
		counts[owners[key]]++
		for _, n := range []*node{a, b, c} {
			if owner, self := n.Sharing("").Owner(key); owner != owners[key] || self != (owner == n.Name()) {
				t.Fatalf("nodes disagree on %s", key)
			}
		}
	}
	for _, n := range []*node{a, b, c} {
		if counts[n.Name()] < 2600 {
			t.Fatalf("uneven: %v", counts)
		}
	}
	if got := await(t, a.ask(a.keyOwnedBy(c))); got != (answer{from: c.Name()}) {
		t.Fatalf("got %v", got)
	}
	if got := await(t, a.ask(a.keyOwnedBy(a))); !errors.Is(got.err, ErrSelf) {
		t.Fatalf("got %v", got)
	}

	c.Close()
	converge(a, b)
	for key, was := range owners {
		if owner, _ := a.Sharing("").Owner(key); owner != was && was != c.Name() {
			t.Fatalf("%s moved although its owner stayed", key)
		}
	}
}

func TestRepliesReachTheirOwnAskers(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never, func(n *node) {
		n.service.OnRequest = func(_ context.Context, request []byte) ([]byte, error) {
			if len(request) == 0 {
				return nil, errors.New("empty")
			}
			return request, nil
		}
	})
	var all sync.WaitGroup
	for i := range 2000 {
		all.Go(func() {
			request := []byte(strconv.Itoa(i))
			if i%500 == 499 {
				request = bytes.Repeat(request, 1<<20)
			}
			if reply, err := a.AskNode(t.Context(), Tiers, b.Name(), request); err != nil || !bytes.Equal(reply, request) {
				t.Errorf("request %d: %d bytes, %v", i, len(reply), err)
			}
		})
	}
	all.Wait()
	if _, err := a.AskNode(t.Context(), Tiers, b.Name(), nil); !errors.Is(err, RemoteError("empty")) {
		t.Fatalf("got %v", err)
	}
	if _, err := a.AskNode(t.Context(), Tiers, "nobody", nil); !errors.Is(err, ErrUnreachable) {
		t.Fatalf("got %v", err)
	}
}

func TestSlowRequestIsNotLag(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a, b := pair(t, 2*short, slow.holdRequests)
	answered := a.ask(a.keyOwnedBy(b))
	await(t, slow.reached)
	time.AfterFunc(5*short, slow.open)
	if got := await(t, answered); got != (answer{from: b.Name()}) {
		t.Fatalf("got %v", got)
	}
}

func TestAskMovesOnFromAnOwnerThatFailsInMidRequest(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*node){
		"frozen": func(n *node) { n.proxy.Hold(testbed.Both) },
		"dead":   (*node).crash,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slow := newGate(t)
			a, b := pair(t, 2*short, proxied, slow.holdRequests)
			c := start(t, 2*short, join(a))
			converge(a, b, c)
			var key string
			for i := 0; key == ""; i++ {
				v, k := a.Sharing(""), strconv.Itoa(i)
				if first := v.owner(k, nil); first != nil && first.name == b.Name() && v.owner(k, []string{first.name}) != nil {
					key = k
				}
			}
			answered := a.ask(key)
			await(t, slow.reached)
			fail(b)
			if got := await(t, answered); got != (answer{from: c.Name()}) {
				t.Fatalf("got %v", got)
			}
			if owner, _ := a.Sharing("").Owner(key); owner != c.Name() || !a.lags(b) {
				t.Fatalf("the owner is %s, among %v", owner, a.Members())
			}
		})
	}
}

func TestAskStaysWithAnOwnerWhoseConnectionBroke(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a, b := pair(t, 8*short, slow.holdRequests)
	answered := a.ask(a.keyOwnedBy(b))
	await(t, slow.reached)
	b.hangUpOnAll()
	await(t, slow.reached)
	slow.open()
	if got := await(t, answered); got != (answer{from: b.Name()}) {
		t.Fatalf("got %v", got)
	}
}

func TestRequestsInServiceAreBounded(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a, b := pair(t, never, slow.holdRequests, func(n *node) { n.maxInService = 2 })
	key := a.keyOwnedBy(b)
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-slow.reached; giveUp() }()
	if _, err := a.Ask(ctx, Tiers, key, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	second := a.ask(key)
	await(t, slow.reached)
	if got := await(t, a.ask(key)); !errors.Is(got.err, ErrBusy) {
		t.Fatalf("got %v", got)
	}
	slow.open()
	must(t, await(t, second).err)
	a.eventually("there is room again", func() bool { return await(t, a.ask(key)).err == nil })
}
