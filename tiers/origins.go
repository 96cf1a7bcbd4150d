package tiers

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/conf"
	"tiercache/loader"
)

// Which database each of this node's URLs leads to.

const (
	identifyAgain = time.Minute // a name can move to another server
	identifyRetry = 200 * time.Millisecond
)

// origins goes by URL, so that a reload of other settings loses nothing.
type origins struct {
	mu    sync.RWMutex
	byURL map[conf.Secret]*origin
	// others holds what members say of the databases that are not this node's.
	others map[otherOrigin]bool
}

type origin struct {
	identity string // empty until it is known; it outlasts an outage
	due      time.Time
	asking   bool
	warned   bool
}

type otherOrigin struct{ node, database, identity string }

func (o *origins) identity(d *loader.Database) string {
	o.mu.RLock()
	defer o.mu.RUnlock()
	if known := o.byURL[d.Conf.URL]; known != nil {
		return known.identity
	}
	return ""
}

// fingerprint is equal on two nodes if they load the same bytes for b's keys from the same database.
func (t *Tiers) fingerprint(b *binding) uint64 {
	return b.Fingerprint ^ xxhash.Sum64String(t.origins.identity(b.Database))
}

// identifyDatabases asks those that are due. asking counts them until they have answered or failed.
func (t *Tiers) identifyDatabases(asking *sync.WaitGroup) {
	o := &t.origins
	o.mu.Lock()
	defer o.mu.Unlock()
	databases := t.Loaders().Databases()
	maps.DeleteFunc(o.byURL, func(url conf.Secret, _ *origin) bool {
		return !slices.ContainsFunc(databases, func(d *loader.Database) bool { return d.Conf.URL == url })
	})
	for _, d := range databases {
		if o.byURL[d.Conf.URL] == nil {
			o.byURL[d.Conf.URL] = new(origin)
		}
		if known := o.byURL[d.Conf.URL]; !known.asking && !time.Now().Before(known.due) {
			known.asking = true
			asking.Go(func() { t.identify(d, known) })
		}
	}
}

func (t *Tiers) identify(d *loader.Database, known *origin) {
	identity, err := d.Identify(t.ctx)
	t.origins.mu.Lock()
	known.asking, known.due = false, time.Now().Add(identifyAgain)
	switch {
	case err == nil:
		known.identity = identity
	case errors.Is(err, loader.ErrAnonymous):
		if !known.warned {
			t.log.Warn("this node will load from the database by itself", "database", d.Name, "error", err)
		}
		known.warned = true
	case known.identity == "": // the database logs its own outages
		known.due = time.Now().Add(identifyRetry)
	}
	t.origins.mu.Unlock()
	t.publishTraits()
}

// compareDatabases looks again at a database that a member newly describes in another way, and warns of it.
func (t *Tiers) compareDatabases() {
	o, others := &t.origins, map[otherOrigin]bool{}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, m := range t.Peers.Members() {
		for _, d := range t.Loaders().Databases() {
			own, other := o.byURL[d.Conf.URL], otherOrigin{m.Name, d.Name, m.Traits[traitDatabase+d.Name]}
			if m.Self || own == nil || own.identity == "" || other.identity == "" || other.identity == own.identity {
				continue
			}
			if others[other] = true; !o.others[other] {
				own.due = time.Time{}
				t.log.Warn("a member's database is not known to be this node's, so neither loads for the other; if their rows differ, they must not share a Redis",
					"member", m.Name, "addr", m.Addr, "database", d.Name)
			}
		}
	}
	o.others = others
}
