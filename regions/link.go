package regions

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"sync"
	"time"

	"tiercache/conf"
	"tiercache/internal/backlog"
	"tiercache/internal/change"
)

const (
	// probeEvery finds a silent link, and keeps a load balancer from closing an idle one.
	probeEvery = time.Second
	// gather is the pause between two batches, so that a stream of deletes is not a command for each.
	gather = time.Millisecond
	// mostUnanswered commands, a gather apart, cover a round trip of half a second.
	mostUnanswered = 512
	// refusedRetry is how often the changes are tried again that the region's user may not make.
	refusedRetry = 2 * time.Second
	// smallBatch bytes of names fit the least limits.max_request, with the rest of the command. Each takes nameOverhead more.
	smallBatch, nameOverhead = 512, 16
	// The pause after every address has been tried.
	firstRetry, lastRetry = 100 * time.Millisecond, time.Second
	// logAgain is how often a lasting fault is logged.
	logAgain = time.Minute
)

var errReconfigured = errors.New("the region's settings have changed")

// link is how this node stands with the region.
type link struct {
	cfg         *conf.Region
	reconfigure context.CancelCauseFunc // ends the present connection, or the pause before the next
	upSince     time.Time               // zero while it is down
	cause       string
	roundTrip   time.Duration
	small       bool                 // it has refused a batch for its size
	logged      map[string]time.Time // when each cause last was
}

func (r *region) configure(cfg *conf.Region) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !reflect.DeepEqual(cfg, r.cfg) && r.reconfigure != nil {
		r.reconfigure(errReconfigured)
	}
	r.cfg, r.small = cfg, false
}

// keepSending tries the addresses in turn, until ctx ends. Nodes start at different ones.
func (r *region) keepSending(ctx context.Context) {
	retry := firstRetry
	for turn, failures := rand.IntN(1<<16), 1; ctx.Err() == nil; turn, failures = turn+1, failures+1 {
		configured, reconfigure := context.WithCancelCause(ctx)
		r.mu.Lock()
		cfg := r.cfg
		r.reconfigure = reconfigure
		r.mu.Unlock()

		addr := cfg.Addrs[turn%len(cfg.Addrs)]
		session, hangUp := context.WithCancelCause(configured)
		r.sendTo(session, hangUp, cfg, addr)
		if ctx.Err() == nil && r.wentDown(addr, context.Cause(session)) > lastRetry {
			retry, failures = firstRetry, 0
		}
		if failures >= len(cfg.Addrs) {
			change.Pause(configured, retry, nil)
			retry, failures = min(2*retry, lastRetry), 0
		}
		reconfigure(nil)
	}
}

// sendTo uses one connection until it fails, and then has called hangUp with the cause.
func (r *region) sendTo(ctx context.Context, hangUp context.CancelCauseFunc, cfg *conf.Region, addr string) {
	c, err := connect(ctx, cfg, addr, r.peers.Name())
	if err != nil {
		hangUp(err)
		return
	}
	defer c.close()
	r.cameUp(addr)
	var unanswered sync.WaitGroup
	defer unanswered.Wait()
	unanswered.Go(func() { hangUp(r.keepProbing(ctx, c)) })
	for window := make(chan struct{}, mostUnanswered); change.Pause(ctx, gather, nil); {
		for _, batch := range r.nextBatches(ctx) {
			window <- struct{}{} // every command ends, at the latest with the connection
			unanswered.Go(func() {
				if err := r.answered(addr, batch, c.send(batch)); err != nil {
					hangUp(err)
				}
				<-window
			})
		}
	}
}

func (r *region) keepProbing(ctx context.Context, c *client) error {
	for retried := time.Now(); ; {
		began := time.Now()
		if err := c.probe(); err != nil {
			return err
		}
		r.mu.Lock()
		if r.roundTrip = time.Since(began); time.Since(retried) > refusedRetry {
			for refused := range r.refused {
				mark(&r.unsent, refused)
			}
			retried = time.Now()
			change.Poke(r.added)
		}
		if len(r.refused) == 0 {
			r.cause = ""
		}
		r.mu.Unlock()
		if !change.Pause(ctx, probeEvery, nil) {
			return nil
		}
	}
}

// nextBatches waits for unsent changes. A batch is one purge, or deletes or groups of one pattern, so that a refusal holds up no other.
func (r *region) nextBatches(ctx context.Context) (batches [][]line) {
	select {
	case <-r.added:
	case <-ctx.Done():
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	type place struct{ batch, bytes int }
	open, taken, bytes := make(map[Change]place), 0, 0
	for c := range r.unsent {
		if taken == backlog.AtOnce || bytes >= batchBytes {
			change.Poke(r.added)
			return batches
		}
		delete(r.unsent, c)
		kind, size := c, len(c.Name)+nameOverhead
		if !c.Act.purges() {
			kind.Name = ""
		}
		at, begun := open[kind]
		if !begun || r.small && at.bytes+size > smallBatch {
			at, batches = place{batch: len(batches)}, append(batches, nil)
		}
		e, _ := r.own.Get(c)
		batches[at.batch], open[kind] = append(batches[at.batch], line{c, e}), place{at.batch, at.bytes + size}
		taken, bytes = taken+1, bytes+size
	}
	r.unsent = nil // a map never shrinks
	return batches
}

// answered takes the region's answer to a batch, and returns an error that calls for another connection.
func (r *region) answered(addr string, batch []line, err error) error {
	defer r.progress.Notify()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.sent += uint64(len(batch))
		r.strike(r.peers.Name(), batch)
	case faultOf(err) == notPermitted:
		for _, n := range batch {
			if _, waiting := r.own.Get(n.Change); waiting {
				mark(&r.refused, n.Change)
			}
		}
		r.noteFault(keysNotPermitted, err, "addr", addr, "keys", batch[0].Pattern.Value().Glob)
	case faultOf(err) == tooLarge:
		if r.small { // so it will never fit
			r.trade(batch)
		}
		r.small = true
		return err
	default:
		return err
	}
	r.progressed = true
	return nil
}

// cameUp has everything sent again, since nothing says what became of the last connection's commands.
func (r *region) cameUp(addr string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.upSince, r.cause, r.refused = time.Now(), "", nil
	for c := range r.own.Keys() {
		mark(&r.unsent, c)
	}
	change.Poke(r.added)
	if r.mayLog("") {
		r.log.Info("the region is reached", "addr", addr, "waiting", r.own.Len())
	}
}

// wentDown returns how long the link was up.
func (r *region) wentDown(addr string, err error) (lasted time.Duration) {
	defer r.progress.Notify()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.upSince.IsZero() {
		lasted = time.Since(r.upSince)
	}
	if r.upSince = (time.Time{}); lasted > lastRetry || errors.Is(err, errReconfigured) {
		clear(r.logged)
	}
	if !errors.Is(err, errReconfigured) {
		r.noteFault(faultOf(err), err, "addr", addr)
	}
	return lasted
}

// noteFault needs mu.
func (r *region) noteFault(f fault, err error, facts ...any) {
	if r.cause = f.cause; r.mayLog(f.cause) {
		r.log.Warn("deletes are waiting for the region, since "+f.cause, append(facts, "cause", err, "remedy", f.remedy)...)
	}
}

// mayLog needs mu.
func (r *region) mayLog(cause string) bool {
	if time.Since(r.logged[cause]) < logAgain {
		return false
	}
	if r.logged == nil {
		r.logged = make(map[string]time.Time)
	}
	r.logged[cause] = time.Now()
	return true
}
