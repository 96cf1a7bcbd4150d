package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/internal/resp"
)

const sentinelInterval = 200 * time.Millisecond

// claim is one account of who the master is. Sentinels learn of a failover one
// by one, or never if cut off, and each failover raises the epoch.
type claim struct {
	addr  string // empty for no account
	epoch uint64
}

// sentinels weighs what each Sentinel, and each other node, says.
type sentinels struct {
	mu      sync.Mutex
	current claim
	latest  map[string]claim  // by Sentinel
	named   map[string]string // by Sentinel, the last address that it gave
	// lastUp is when current was last seen to be up.
	lastUp time.Time
	tell   func(news []byte)
}

// followSentinels asks each by itself, so that one that hangs delays no other. It
// returns when all have had their chance to answer.
func (r *Redis) followSentinels() {
	r.sentinels.latest, r.sentinels.named = make(map[string]claim), make(map[string]string)
	var asked sync.WaitGroup
	for _, addr := range r.cfg.Sentinel.Addrs {
		asked.Add(1)
		r.spawn(func() { r.followSentinel(addr, sync.OnceFunc(asked.Done)) })
	}
	asked.Wait()
}

func (r *Redis) followSentinel(addr string, asked func()) {
	ticker := time.NewTicker(sentinelInterval)
	defer ticker.Stop()
	sentinel := r.sentinelAt(addr)
	defer sentinel.close()
	for failing := false; r.ctx.Err() == nil; {
		said, err := r.askSentinel(r.ctx, sentinel)
		if err != nil && !failing && !isLoginRefused(err) && r.ctx.Err() == nil {
			r.log.Warn("a Sentinel does not say where the master is", "addr", addr, "cause", err)
		}
		failing = err != nil
		r.sentinelSaid(addr, said)
		asked()
		select {
		case <-r.ctx.Done():
		case <-ticker.C:
		}
	}
	asked()
}

func (r *Redis) sentinelAt(addr string) *informant {
	return &informant{redis: r, realm: atSentinel, addr: addr}
}

func (r *Redis) askSentinel(ctx context.Context, sentinel *informant) (claim, error) {
	// During a failover the first has the new epoch, but only the second has the new address.
	var (
		state *redis.MapStringStringCmd
		addr  *redis.StringSliceCmd
	)
	name := r.cfg.Sentinel.Master
	err := sentinel.ask(ctx, func(both redis.Pipeliner) {
		state = redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", name)
		addr = redis.NewStringSliceCmd(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
		_ = both.BatchProcess(ctx, state, addr) // it only queues them
	})
	if err != nil {
		return claim{}, fmt.Errorf("master %q: %w", name, err)
	}
	epoch, err := strconv.ParseUint(state.Val()["config-epoch"], 10, 64)
	if err != nil || len(addr.Val()) != 2 {
		return claim{}, errors.New("it does not answer as a Sentinel does")
	}
	return claim{net.JoinHostPort(addr.Val()[0], addr.Val()[1]), epoch}, nil
}

func (r *Redis) sentinelSaid(sentinel string, said claim) {
	s := &r.sentinels
	s.mu.Lock()
	defer s.mu.Unlock()
	changedItsMind := false
	if s.latest[sentinel] = said; said.addr != "" {
		changedItsMind, s.named[sentinel] = s.named[sentinel] == s.current.addr, said.addr
	}
	var best claim
	for _, c := range s.latest {
		if c.addr != "" && (best.addr == "" || c.epoch > best.epoch || c.epoch == best.epoch && c.addr == s.current.addr) {
			best = c
		}
	}
	if !r.Masters()[0].down() {
		s.lastUp = time.Now()
	}
	// An epoch falls when Sentinels are set up afresh, which must not be mistaken for one that is behind.
	if best.addr != "" && (best.epoch >= s.current.epoch || changedItsMind || time.Since(s.lastUp) > r.cfg.DeadAfter) {
		r.adopt(best)
	}
}

// adopt tells the other nodes first. The old master may go on serving, so otherwise:
//
//	A: turns to the new master, writes there, and has B invalidate the key
//	B: has not asked its Sentinel yet, and reads the old value from the old master
//
// See TestNodeWithSentinelBehindFollowsItsPeer.
func (r *Redis) adopt(c claim) {
	s := &r.sentinels
	old := s.current
	if s.current = c; c.addr == old.addr {
		return
	}
	s.lastUp = time.Now()
	if s.tell != nil {
		s.tell(r.encodeClaim(c))
	}
	r.setRoutes(soleMaster(c.addr))
}

func (r *Redis) encodeClaim(c claim) []byte {
	return resp.AppendCommand(nil, r.cfg.Sentinel.Master, c.addr, strconv.FormatUint(c.epoch, 10))
}

// ShareMaster has tell pass on, in order with this node's invalidations, which master
// Sentinel has chosen. Other nodes give the news to HearMaster. tell never blocks.
func (r *Redis) ShareMaster(tell func(news []byte)) {
	r.sentinels.mu.Lock()
	defer r.sentinels.mu.Unlock()
	r.sentinels.tell = tell
}

// MasterNews is the same for a node that joins. It is nil without Sentinel.
func (r *Redis) MasterNews() []byte {
	if r.cfg.Sentinel == nil {
		return nil
	}
	r.sentinels.mu.Lock()
	defer r.sentinels.mu.Unlock()
	return r.encodeClaim(r.sentinels.current)
}

// HearMaster follows a failover that another node has learned of first.
func (r *Redis) HearMaster(news []byte) {
	if r.hasOneAddress() && string(news) == string(demotedNews) {
		r.hearOfDemotion()
		return
	}
	value, _, _ := resp.ParseValue(news)
	parts := value.Elements()
	if r.cfg.Sentinel == nil || len(parts) != 3 || parts[0].String() != r.cfg.Sentinel.Master {
		return
	}
	epoch, _ := strconv.ParseUint(parts[2].String(), 10, 64)
	s := &r.sentinels
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := (claim{parts[1].String(), epoch}); c.addr != "" && (c.epoch > s.current.epoch || s.current.addr == "") {
		r.adopt(c)
	}
}
