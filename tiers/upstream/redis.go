// Package upstream is L2: the connections to Redis, be it one server, a master
// behind Sentinel, or a Redis Cluster.
//
// Start with [Link], the shared connection whose replies make copies, and feed.go,
// the connection whose reports remove them. [Redis] finds the link for a key. Fences,
// which keep a slow load from storing an old row, are in fence.go.
//
// go-redis finds the masters. Clients' commands use connections of our own, which
// never send a write twice.
package upstream

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"tiercache/conf"
	"tiercache/internal/change"
	"tiercache/tiers/local"
)

// Events hears what the links and feeds learn. Its methods run on their readers, and never block.
type Events interface {
	// Changed says that someone changed the key, in this database or another.
	Changed(db int, name []byte)
	// Flushed says that a database was emptied.
	Flushed()
	// Unheard says that the changes under a prefix are no longer reported.
	Unheard(prefix string)
	// Notice is a message from [Link.Publish].
	Notice(message []byte)
	// Down says that changes may have gone unheard, or may from now on.
	Down()
	// Up ends that. After a lost connection, Redis may have lost its keys too.
	Up(reconnected bool)
	// Delivered says that a connection has told its calls all that it has for now.
	Delivered()
}

// Redis is the upstream as a whole.
type Redis struct {
	// Changed follows each change to the masters, to whether a link is up, and to what is known of Redis.
	Changed change.Signal

	cfg    *conf.Upstream
	dialer dialer
	secure atomic.Pointer[tls.Dialer] // in its place, with TLS
	cache  *local.Cache
	events Events
	log    *slog.Logger

	// replica is upstream.replica, or nil. replicaOf is set in the Redis that stands for that.
	replica   *replica
	replicaOf *Redis

	keyring  keyring
	refusals refusals
	shards   shards

	pins     pins
	routes   atomic.Pointer[routes]
	routesMu sync.Mutex
	doubt    chan struct{} // asks for the masters to be looked up now

	redirectedTo atomic.Pointer[string] // the target of a redirection since the last lookup
	sentinels    sentinels
	locked       atomic.Bool
	epochs       atomic.Uint64

	warnOfSeveralServers sync.Once

	serverInfo

	ctx     context.Context
	cancel  context.CancelFunc
	spawnMu sync.RWMutex
	running sync.WaitGroup
}

// New prepares the upstream; nothing connects before Start.
func New(cfg *conf.Upstream, cache *local.Cache, events Events, log *slog.Logger) (*Redis, error) {
	r := &Redis{cfg: cfg, cache: cache, events: events, log: log, doubt: make(chan struct{}, 1)}
	r.dialer = &net.Dialer{Timeout: cfg.DeadAfter}
	r.keyring.now.Store(credentialsOf(cfg, nil))
	if err := r.readTLS(cfg.TLS); err != nil {
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r, nil
}

// None is the upstream of a node that has none, and is not started. It lists no link. Every key's
// is down and fails its calls, and its copies are the truth.
func None(cache *local.Cache) *Redis {
	r, _ := New(new(conf.Upstream), cache, nil, nil) // only TLS can fail
	m := r.unconnected("")
	m.nowhere = m.newLink(0)
	m.nowhere.copies.pipe.Store(m.unreachable)
	m.nowhere.downSince.Store(int64(local.Now()) + 1)
	m.nowhere.source.Forever()
	r.routes.Store(&routes{masters: []*Master{m}})
	return r
}

// Start connects, and returns once Redis has answered or has had its chance to.
func (r *Redis) Start() {
	r.routes.Store(&routes{})
	r.setRoutes(soleMaster(r.cfg.Addr)) // empty until a lookup has succeeded
	switch {
	case r.cfg.Cluster != nil:
		r.followSlotMap()
	case r.cfg.Sentinel != nil:
		r.followSentinels()
	}
	if r.replica != nil {
		r.spawn(r.replica.run)
	}
	r.awaitServerInfo()
}

// Close fails the calls that wait, and ends every connection.
func (r *Redis) Close() {
	r.spawnMu.Lock()
	r.cancel()
	r.spawnMu.Unlock()
	if rp := r.replica; rp != nil && r.routes.Load() != nil {
		rp.server.redis.Close()
		rp.update(func(local.Time) {}) // which ends the waits
	}
	r.running.Wait()
}

// spawn runs f where Close waits for it. After Close it finds its context done, and soon returns.
func (r *Redis) spawn(f func()) {
	r.spawnMu.RLock()
	defer r.spawnMu.RUnlock()
	if r.ctx.Err() != nil {
		go f()
		return
	}
	r.running.Go(f)
}

// title is the server's name in the log.
func (r *Redis) title() string {
	if r.replicaOf != nil {
		return "the replica"
	}
	return "Redis"
}

// Clustered reports a Redis Cluster, where one command's keys must share a slot.
func (r *Redis) Clustered() bool { return r.cfg.Cluster != nil }

// Locked reports that Redis, when it last answered, demanded a password, and that none is configured.
func (r *Redis) Locked() bool { return r.locked.Load() }

// noteAccess takes Redis's refusal of a new connection, or nil. Only callers that
// try again by themselves may use it, or nothing would unlock the node.
func (r *Redis) noteAccess(refusal error) {
	r.locked.Store(r.Login().Password == "" && isLoginRefused(refusal))
}

// Masters lists the masters, in the order of their addresses.
func (r *Redis) Masters() []*Master { return r.routes.Load().masters }

// Place is a master, and the generation of the routes that led to it.
type Place struct {
	Master     *Master
	Generation uint64
}

// Everywhere lists the masters as Masters does.
func (r *Redis) Everywhere() []Place {
	routes := r.routes.Load()
	places := make([]Place, len(routes.masters))
	for i, m := range routes.masters {
		places[i] = Place{m, routes.generation}
	}
	return places
}

// Anywhere is for a command with no key: the first master that is up, if one is.
func (r *Redis) Anywhere() Place {
	routes := r.routes.Load()
	return Place{routes.masters[max(slices.IndexFunc(routes.masters, func(m *Master) bool { return !m.down() }), 0)], routes.generation}
}

// AnyMaster is the master of Anywhere.
func (r *Redis) AnyMaster() *Master { return r.Anywhere().Master }

// AllUp reports that no link to any master is down.
func (r *Redis) AllUp() bool {
	for _, m := range r.Masters() {
		if m.downLinks.Load() > 0 {
			return false
		}
	}
	return true
}

// PlaceOf is where the key is held.
func (r *Redis) PlaceOf(name string) Place {
	routes := r.routes.Load()
	if len(routes.masters) == 1 {
		return Place{routes.masters[0], routes.generation}
	}
	return Place{routes.masters[routes.owners[Slot(name)]], routes.generation}
}

// Master is the one that holds the key.
func (r *Redis) Master(name string) *Master { return r.PlaceOf(name).Master }

// Link is the key's link.
func (r *Redis) Link(key local.Key) *Link { return r.Master(key.Name()).Link(key.DB()) }

// Generation changes whenever a key may have another master than before.
func (r *Redis) Generation() uint64 { return r.routes.Load().generation }

// LinkState describes one link.
type LinkState struct {
	Addr                  string
	DB                    int
	Up, Fillable, Tracked bool
	// Cause is why it is down, if that is known.
	Cause string
}

// Links describes every link.
func (r *Redis) Links() []LinkState {
	var states []LinkState
	for _, m := range r.Masters() {
		first := len(states)
		for db, l := range *m.links.Load() {
			state := LinkState{Addr: m.addr, DB: db, Up: !l.Down(), Fillable: l.Fillable(), Tracked: !m.feed.off()}
			if !state.Up {
				state.Cause, _ = l.lastCause.Load().(string)
			}
			states = append(states, state)
		}
		slices.SortFunc(states[first:], func(a, b LinkState) int { return a.DB - b.DB })
	}
	return states
}
