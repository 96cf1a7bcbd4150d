package tiers

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"tiercache/internal/fields"
	"tiercache/tiers/local"
)

// The owner's side of a request to load. An owner never forwards.

// servedBatch is another node's claims that it has yet to be told of.
type servedBatch struct {
	ended   chan *claim
	left    int
	grace   time.Duration
	expires *time.Timer
}

// servedBatches holds them between two of its requests, by a random number. The databases' queues bound them.
type servedBatches struct{ byNumber sync.Map }

func (s *servedBatches) keep(b *servedBatch, patience time.Duration) (number uint64) {
	number = rand.Uint64() | 1
	b.expires = time.AfterFunc(patience, func() { s.byNumber.Delete(number) })
	s.byNumber.Store(number, b)
	return number
}

func (s *servedBatches) take(number uint64) *servedBatch {
	kept, ok := s.byNumber.LoadAndDelete(number)
	if !ok {
		return nil
	}
	b := kept.(*servedBatch)
	b.expires.Stop()
	return b
}

// serveLoads replies as soon as some of the batch's keys are loaded.
func (t *Tiers) serveLoads(_ context.Context, request []byte) ([]byte, error) {
	if !t.awaitStepBriefly() {
		return nil, errors.New("this node may have missed deletes")
	}
	d := decode(request)
	var batch *servedBatch
	var results []byte
	if number := d.Number(); number == 0 {
		batch, results = t.beginBatch(d)
	} else if batch = t.served.take(number); batch == nil {
		return nil, errors.New("no such batch")
	}
	for first := range inGroups(batch.ended, batch.left, batch.grace) {
		for _, c := range first {
			text := encodeLoaded(c.result, time.Duration(c.binding.loadTime.Load()), local.Now())
			results = fields.AppendText(binary.AppendUvarint(results, uint64(c.index)), text)
		}
		batch.left -= len(first)
		break
	}
	var number uint64
	if batch.left > 0 {
		number = t.served.keep(batch, 2*t.Peers.Timeout())
	}
	return append(binary.AppendUvarint(nil, number), results...), nil
}

// beginBatch returns the results of the keys that this node cannot load as the asker would.
func (t *Tiers) beginBatch(request *decoder) (_ *servedBatch, declined []byte) {
	var claims []*claim
	for index := 0; request.More(); index++ {
		if c := t.claimFor(request.Text()); c != nil {
			c.index, claims = index, append(claims, c)
		} else {
			declined = fields.AppendText(binary.AppendUvarint(declined, uint64(index)), "")
		}
	}
	batch := &servedBatch{ended: collect(claims), left: len(claims), grace: replyGrace}
	if len(claims) > 0 && claims[len(claims)-1].terms.role == preview { // they come last, and end long before the rest
		batch.grace = stepGrace
	}
	t.beginLoads(claims)
	return batch, declined
}

func (t *Tiers) claimFor(request []byte) *claim {
	key, fingerprint, terms, ok := decodeLoadRequest(request)
	if !ok {
		return nil
	}
	// Nodes find Redis back one by one, and a warm-up starts with the first.
	b := t.bindingOf(key)
	if b == nil || t.fingerprint(b) != fingerprint || b.computes() != (terms.ask != nil) || terms.forRedis && !t.link(key).Fillable() {
		return nil
	}
	return &claim{key: key, binding: b, terms: terms}
}
