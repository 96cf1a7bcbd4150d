package peers

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"tiercache/loader"
)

// Which database each of this node's URLs leads to.

const (
	identifyAgain = time.Minute // a name can move to another server
	identifyRetry = 200 * time.Millisecond
)

// origins goes by URL, less its password, so that a reload of that or of other settings loses nothing.
type origins struct {
	mu    sync.RWMutex
	byURL map[string]*origin
	// others holds what members say of the databases that are not this node's.
	others map[otherOrigin]bool
}

type origin struct {
	identity string // empty until it is known; it outlasts an outage
	due      time.Time
	asking   bool
	asked    bool
	warned   bool
}

type otherOrigin struct{ node, database, identity string }

// Identity is equal on two nodes if d is the same database. It is empty until that is known.
func (v *Vetter) Identity(d *loader.Database) string {
	v.origins.mu.RLock()
	defer v.origins.mu.RUnlock()
	if known := v.origins.byURL[d.Place()]; known != nil {
		return known.identity
	}
	return ""
}

// asked reports that each of set's databases has answered or failed, at least once.
func (o *origins) asked(set *loader.Set) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return !slices.ContainsFunc(set.Databases(), func(d *loader.Database) bool {
		known := o.byURL[d.Place()]
		return known == nil || !known.asked
	})
}

func (v *Vetter) followDatabases(ctx context.Context, asking *sync.WaitGroup) {
	for {
		news := v.news.Next()
		select {
		case <-news:
		case <-time.After(v.identifyDatabases(ctx, asking)):
		case <-ctx.Done():
			return
		}
	}
}

// identifyDatabases asks those that are due, and returns the time until the next.
func (v *Vetter) identifyDatabases(ctx context.Context, asking *sync.WaitGroup) (next time.Duration) {
	o := &v.origins
	o.mu.Lock()
	defer o.mu.Unlock()
	databases := v.loaders.Load().Databases()
	maps.DeleteFunc(o.byURL, func(url string, _ *origin) bool {
		return !slices.ContainsFunc(databases, func(d *loader.Database) bool { return d.Place() == url })
	})
	next = forever
	for _, d := range databases {
		if o.byURL[d.Place()] == nil {
			o.byURL[d.Place()] = new(origin)
		}
		switch known := o.byURL[d.Place()]; {
		case known.asking:
		case time.Now().Before(known.due):
			next = min(next, time.Until(known.due))
		default:
			known.asking = true
			asking.Go(func() { v.identify(ctx, d, known) })
		}
	}
	return next
}

func (v *Vetter) identify(ctx context.Context, d *loader.Database, known *origin) {
	identity, err := d.Identify(ctx)
	v.origins.mu.Lock()
	known.asking, known.asked, known.due = false, true, time.Now().Add(identifyAgain)
	switch {
	case err == nil:
		known.identity = identity
	case errors.Is(err, loader.ErrAnonymous):
		if !known.warned {
			v.log.Warn("this node will load from the database by itself", "database", d.Name, "error", err)
		}
		known.warned = true
	case known.identity == "": // the database logs its own outages
		known.due = time.Now().Add(identifyRetry)
	}
	v.origins.mu.Unlock()
	v.publishTraits()
	v.answered()
}

// compareDatabases looks again at a database that a member newly describes in another way, and warns of it.
func (v *Vetter) compareDatabases() {
	o, others := &v.origins, map[otherOrigin]bool{}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, m := range v.cluster.Members() {
		for _, d := range v.loaders.Load().Databases() {
			own, other := o.byURL[d.Place()], otherOrigin{m.Name, d.Name, m.Traits[traitDatabase+d.Name]}
			if m.Self || own == nil || own.identity == "" || other.identity == "" || other.identity == own.identity {
				continue
			}
			if others[other] = true; !o.others[other] {
				own.due = time.Time{}
				v.log.Warn("a member's database is not known to be this node's, so neither loads for the other; if their rows differ, they must not share a Redis",
					"member", m.Name, "addr", m.Addr, "database", d.Name)
			}
		}
	}
	o.others = others
}
