package bloom

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"tiercache/cluster"
)

// request asks a peer for its table. The reply is an encoded table, or empty if the peer declines.
type request struct {
	Format   int    `json:"format"`
	Loader   string `json:"loader"`
	Identity uint64 `json:"identity"`
	// MaxAge is how long before the request the scan may have begun. Clocks are never compared.
	MaxAge time.Duration `json:"max_age"`
	// Not is the scan that the asker wants to replace.
	Not uint64 `json:"not"`
	// Members are those that the asker hears from.
	Members []string `json:"members"`
}

// scanReport is what a node tells the other candidates for a scan.
type scanReport struct {
	HasTable bool `json:"has_table"`
	// Failure is why its own last scan failed, until it tries again.
	Failure string `json:"failure,omitempty"`
	// Missed is the last row that a filter lacked, which a node that has joined since must look for too.
	Missed []byte `json:"missed,omitempty"`
}

func (f *filter) report() scanReport {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := scanReport{HasTable: f.table != nil, Missed: []byte(f.misses.key)}
	if f.scanFailure != nil {
		r.Failure = f.scanFailure.Error()
	}
	return r
}

// obtain gets a table from a peer that has one, or else scans once it is elected to.
// It names the node that the table came from. The caller releases the election.
func (f *filter) obtain(a *attempt) (t *table, source string, err error) {
	if len(f.cluster.Members()) > 1 {
		// Why we wait between opening the journal and asking:
		//
		//	third node: broadcasts the invalidation of key 7; we add it, then open the journal
		//	peer:       hands us its table
		//	peer:       gets the invalidation, too late for our copy
		//
		// After the wait the peer has the invalidation, or has lost touch with the third node
		// and declines. It also lets nodes that need a scan at about the same time
		// share one. See TestKeyOnItsWayToThePeerIsStillFound.
		f.awaitNotes(a.ctx)
	}
	elected := f.election.Acquire(a.ctx, func(peers []cluster.Candidate[scanReport]) bool {
		t, source, err = f.fetchFromAny(a.ctx, peers)
		return t != nil || err != nil
	})
	if elected {
		t, err = f.scan(a)
		return t, f.cluster.Name(), err
	}
	return t, source, cmp.Or(err, a.ctx.Err())
}

// fetchFromAny returns no table and no error if a scan is needed.
func (f *filter) fetchFromAny(ctx context.Context, peers []cluster.Candidate[scanReport]) (t *table, source string, failure error) {
	for _, peer := range peers {
		if peer.State.HasTable {
			t, err := f.fetch(ctx, peer.Node)
			if t != nil {
				return t, peer.Node, nil
			}
			if errors.Is(err, errMalformed) {
				f.log.Warn("bloom filter from a peer was refused", "member", peer.Node, "error", err)
			}
		}
		f.adoptMiss(peer.State.Missed)
		// The owner will try again, and the others must not each repeat its failed scan.
		if peer.Owner && peer.State.Failure != "" {
			failure = cluster.RemoteError(peer.State.Failure)
		}
	}
	return nil, "", failure
}

// reachable names the members that are not lagging, this node among them.
func (f *filter) reachable() []string {
	var names []string
	for _, m := range f.cluster.Members() {
		if !m.Lagging {
			names = append(names, m.Name)
		}
	}
	return names
}

// fetch returns no table and no error if node declines.
func (f *filter) fetch(ctx context.Context, node string) (*table, error) {
	req := request{Format: format, Loader: f.loader.Name, Identity: f.identity(), Members: f.reachable()}
	f.mu.Lock()
	notBefore := f.notBefore
	if f.table != nil {
		req.Not, notBefore = f.table.scanID, later(notBefore, f.table.began)
	}
	f.mu.Unlock()
	sent := time.Now()
	req.MaxAge = sent.Sub(notBefore) // saturates if any scan will do

	encoded, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	reply, err := f.cluster.AskNode(ctx, cluster.Bloom, node, encoded)
	if err != nil || len(reply) == 0 {
		return nil, err
	}
	return decodeTable(reply, sent)
}

func (fs *Filters) onRequest(_ context.Context, encoded []byte) ([]byte, error) {
	arrived := time.Now()
	var req request
	if err := json.Unmarshal(encoded, &req); err != nil {
		return nil, fmt.Errorf("bloom request: %w", err)
	}
	f := (*fs.byName.Load())[req.Loader]
	if f == nil || f.identity() != req.Identity || req.Format != format {
		return nil, nil
	}
	t := f.tableFor(req, arrived)
	if t == nil {
		return nil, nil
	}
	return encodeTable(t, &f.mu, arrived), nil
}

// tableFor returns the table if it satisfies req, or nil to decline.
func (f *filter) tableFor(req request, arrived time.Time) *table {
	heard := f.reachable()
	if !f.cluster.InStep() || slices.ContainsFunc(req.Members, func(m string) bool { return !slices.Contains(heard, m) }) {
		return nil // it may lack keys whose invalidations reached the asker
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.spellAs(f.loader.LastSpelling())
	if t := f.table; t != nil && t.scanID != req.Not && !t.began.Before(later(arrived.Add(-req.MaxAge), f.notBefore)) {
		return t
	}
	return nil
}
