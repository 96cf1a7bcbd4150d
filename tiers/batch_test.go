package tiers

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"tiercache/internal/fields"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

func TestItemsThatComeWithinTheGraceStayTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready, began := make(chan int, 5), time.Now()
		for _, ms := range []int{100, 109, 111, 500, 501} {
			time.AfterFunc(time.Duration(ms)*time.Millisecond, func() { ready <- ms })
		}
		var got []string
		for group := range inGroups(ready, cap(ready), 10*time.Millisecond) {
			got = append(got, fmt.Sprint(group, " at ", time.Since(began)))
		}
		if want := []string{"[100 109] at 110ms", "[111] at 121ms", "[500 501] at 501ms"}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

// serveAndCount is serveLoads, and counts the requests that begin loads.
func (n *node) serveAndCount(ctx context.Context, request []byte) ([]byte, error) {
	if request[0] == 0 {
		n.asked.Add(1)
	}
	return n.serveLoads(ctx, request)
}

func TestABatchIsOneRequestToItsOwnerAndItsSlowKeyHoldsUpNoOther(t *testing.T) {
	r := newRig(t, 2)
	owner, asker := r.nodes[0], r.nodes[1]
	asker.owner.Store(owner)
	asker.loseRedis() // so that the keys come to their loads in one run
	r.db.Exec("INSERT INTO products SELECT id, 100 + id FROM generate_series(2, 20) id")
	pause := r.db.Pause(1, 10)
	slow := owner.get(product)
	pause.Wait(1)

	client, reads := asker.NewClient("test", nil, nil), make([]Read, 20)
	client.Begin()
	for i := range reads {
		reads[i].Key, reads[i].Want, reads[i].Whole = local.KeyOf(0, fmt.Sprint("product:", i+1)), value.WantString, true
		reads[i].sought = true // or they would come back from borrowing in two runs
		client.Read(&reads[i], nobody{})
	}
	client.End()
	for i := len(reads) - 1; i >= 0; i-- {
		if read := &reads[i]; i == 0 {
			pause.Resume()
			request{t, read.Done, read.body}.is("10")
		} else {
			request{t, read.Done, read.body}.is(fmt.Sprint(101 + i))
		}
	}
	slow.is("10")
	if asked, queries := owner.asked.Load(), r.db.Executions("FROM products WHERE"); asked != 1 || queries != len(reads) {
		t.Errorf("%d requests and %d queries for %d keys", asked, queries, len(reads))
	}
}

func TestHitsServeNoMoreThanACopyIsWorth(t *testing.T) {
	n, random := newRig(t, 1).nodes[0], rand.New(rand.NewPCG(1, 2))
	source, reader, hits := n.L1.NewSource(), n.L1.NewReader(), map[bool]int{}
	near := func() local.Time { return local.Now().Add(time.Duration(random.IntN(5)-2) * time.Minute) }
	for range 20_000 {
		key := local.KeyOf(0, []string{"plain", product}[random.IntN(2)])
		switch b := n.bindingOf(key); random.IntN(9) {
		case 0:
			source.Down(local.Now())
		case 1:
			source.Up()
		case 2:
			source.Vouch(near())
		case 3:
			source.Resume(local.Now())
		case 4:
			n.L1.Outdate(local.Rule{Name: "doubt", Doubt: true, Copies: func(e *local.Entry) bool { return e.Loader != 0 }})
		case 5, 6:
			facts := local.Facts{Born: local.Now(), Expires: near(), Source: source.ID(), Kind: value.Kind(random.IntN(2)), Unconfirmed: random.IntN(4) == 0}
			if b != nil {
				facts.Loader = b.number
			}
			n.L1.Put(key, nil, facts, local.Never)
		default:
			reader.Begin()
			if e, isFresh := reader.Hit(0, []byte(key.Name()), n.L1.Hash(key)); e != nil {
				if worth := n.worthOf(e, b, reader.Now()); worth < standIn || isFresh && worth != fresh {
					t.Fatalf("%+v is worth %d, and was a hit", e.Facts, worth)
				}
				hits[isFresh]++
			}
		}
	}
	if hits[true] == 0 || hits[false] == 0 {
		t.Errorf("the hits were %v", hits)
	}
}

func TestAResultBetweenTwoRequestsToTheOwnerIsKept(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	r.db.Exec("INSERT INTO products VALUES (2, 20)")
	n.get("product:3").is(none) // so that the next two keys need not share a round trip with the first of all
	pause := r.db.Pause(1, 10)
	slow := n.get(product)
	pause.Wait(1)
	request := []byte{0}
	var claims []*claim
	for _, key := range []local.Key{local.KeyOf(0, product), local.KeyOf(0, "product:2")} {
		c := &claim{key: key, binding: n.bindingOf(key), terms: loadTerms{due: whenAbsent}}
		claims, request = append(claims, c), fields.AppendText(request, encodeLoadRequest(key, n.fingerprint(c.binding), c.terms))
	}
	ended := collect(claims)
	for _, want := range []string{"20", "10"} {
		reply, err := n.serveLoads(t.Context(), request)
		n.must(err)
		request = n.takeOwnersReply(claims, reply, local.Now())
		if got := resp.Value((<-ended).result.body).String(); got != want || (request == nil) != (want == "10") {
			t.Fatalf("got %q, want %q", got, want)
		}
		pause.Resume()
		slow.is("10")
		r.db.Exec("UPDATE products SET price = 12 WHERE id = 1") // which only another query would see
		n.del(product).wait()
	}
}

func TestALargeRowTakesItsStepsByItself(t *testing.T) {
	steps, held := make(chan int, 2), make(chan struct{})
	rows := [][]byte{nil, make([]byte, upstream.LargeRequest), make([]byte, upstream.LargeRequest-1)}
	largeApart(rows, func(row []byte) []byte { return row }, func(rows [][]byte) {
		if len(rows[0]) == upstream.LargeRequest {
			<-held
		}
		steps <- len(rows)
	})
	close(held)
	if small, large := <-steps, <-steps; small != 2 || large != 1 {
		t.Errorf("steps of %d and %d rows", small, large)
	}
}
