package bloom

import (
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
	// Scan has the peer scan if it must. Otherwise it only finishes a scan under way.
	Scan bool `json:"scan"`
}

// obtain gets a table from a peer that has one, or else has one node scan for
// all. It names the node that the table came from.
func (f *filter) obtain(a *attempt) (*table, string, error) {
	if len(f.cluster.Members()) > 1 {
		// Why we wait between opening the journal and asking:
		//
		//	third node: broadcasts the drop of key 7; we add it, then open the journal
		//	peer:       hands us its table
		//	peer:       gets the drop, too late for our copy
		//
		// After the wait the peer has the drop, or has lost touch with the third node
		// and declines. It also lets nodes that need a scan at about the same time
		// share one. See TestKeyOnItsWayToThePeerIsStillFound.
		f.awaitNotes(a.ctx)
	}
	for _, node := range f.reachable() {
		if !f.group().Includes(node) {
			continue
		}
		t, err := f.fetch(a.ctx, node, false)
		if t != nil {
			return t, node, nil
		}
		// Nodes that waited for the same failed scan must not each repeat it.
		if failed := cluster.RemoteError(""); errors.As(err, &failed) {
			return nil, "", err
		}
	}
	if t, owner, err := f.askOwnerToScan(a); t != nil || err != nil {
		return t, owner, err
	}
	t, err := f.scan(a)
	return t, f.cluster.Name(), err
}

// askOwnerToScan returns no table and no error if this node must scan.
func (f *filter) askOwnerToScan(a *attempt) (*table, string, error) {
	setAsking := func(wanted bool) bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		// A node that others wait for waits for nobody, so there can be no cycle.
		a.asking = wanted && f.waiting == 0
		return a.asking
	}
	// An owner also declines while it has yet to learn that it is the owner, so one refusal is not final.
	for refusals := 2 * f.cluster.Timeout() / stepPoll; refusals >= 0 && a.ctx.Err() == nil; sleep(a.ctx, stepPoll) {
		owner, self := f.group().Owner("bloom " + f.loader.Name)
		if !setAsking(!self) {
			break
		}
		t, err := f.fetch(a.ctx, owner, true)
		setAsking(false)
		switch {
		case errors.Is(err, cluster.ErrUnreachable):
		case errors.Is(err, errMalformed):
			f.log.Warn("bloom filter from a peer was refused", "member", owner, "error", err)
			return nil, "", nil
		case t != nil || err != nil:
			return t, owner, err
		default:
			refusals--
		}
	}
	return nil, "", a.ctx.Err()
}

// group is the members whose tables are of this node's database.
func (f *filter) group() cluster.Group { return f.cluster.Sharing(f.loader.Conf.Database) }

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
func (f *filter) fetch(ctx context.Context, node string, scan bool) (*table, error) {
	req := request{Format: format, Loader: f.loader.Name, Identity: f.identity(), Members: f.reachable(), Scan: scan}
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

func (fs *Filters) onRequest(ctx context.Context, encoded []byte) ([]byte, error) {
	arrived := time.Now()
	var req request
	if err := json.Unmarshal(encoded, &req); err != nil {
		return nil, fmt.Errorf("bloom request: %w", err)
	}
	f := (*fs.byName.Load())[req.Loader]
	if f == nil || f.identity() != req.Identity || req.Format != format {
		return nil, nil
	}
	t, err := f.awaitTable(ctx, req, arrived)
	if t == nil {
		return nil, err
	}
	return encodeTable(t, &f.mu, arrived), nil
}

// awaitTable returns a table that satisfies req, or nil to decline.
func (f *filter) awaitTable(ctx context.Context, req request, arrived time.Time) (*table, error) {
	notBefore := arrived.Add(-req.MaxAge)
	heard := f.reachable()
	if !f.cluster.InStep() || slices.ContainsFunc(req.Members, func(m string) bool { return !slices.Contains(heard, m) }) {
		// We may lack keys that the asker was told of. A scan that starts now finds their rows.
		notBefore = arrived
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.spellAs(f.loader.LastSpelling())
	if req.Scan {
		f.waiting++
		defer func() { f.waiting-- }()
	}
	for waited := false; ; waited = true {
		t, a := f.table, f.attempt
		if t != nil && t.scanID == req.Not {
			notBefore = later(notBefore, t.began.Add(1))
		}
		scanning := a != nil && a.scanning
		switch {
		case t != nil && !t.began.Before(later(notBefore, f.notBefore)):
			return t, nil
		case f.failure != nil && (req.Scan || waited):
			return nil, f.failure
		case scanning:
		case !req.Scan || a != nil && a.asking:
			return nil, nil
		case !f.misses.rescanAt.IsZero(): // the asker has paused too, or is new and waits to be ready
			f.misses.rescanAt = time.Time{}
			f.require(notBefore)
		case notBefore.After(f.notBefore):
			f.require(notBefore)
		}
		changed := f.changed
		f.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-f.ctx.Done():
		}
		f.mu.Lock()
		if ctx.Err() != nil || f.ctx.Err() != nil {
			return nil, nil
		}
	}
}
