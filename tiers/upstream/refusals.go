package upstream

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"tiercache/tiers/local"
)

// refusalLife forgets a server that has gone. One that is in use is asked again far sooner.
const refusalLife = 30 * time.Second

// RefusedLogin is a server that does not accept the node's credentials.
type RefusedLogin struct {
	Addr     string
	Sentinel bool
	// Reply is the server's error. It holds no secret.
	Reply string

	last local.Time
}

// refusals are kept by address, since each server of a cluster has users of its own.
type refusals struct {
	mu     sync.Mutex
	byAddr map[string]RefusedLogin
}

// RefusedLogins lists the servers that refused the node's latest login, in the order of their addresses.
func (r *Redis) RefusedLogins() []RefusedLogin {
	rs := &r.refusals
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.forgetOld()
	return slices.SortedFunc(maps.Values(rs.byAddr), func(a, b RefusedLogin) int { return strings.Compare(a.Addr, b.Addr) })
}

func (rs *refusals) stands(addr string) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	_, stands := rs.byAddr[addr]
	return stands
}

func (rs *refusals) forgetOld() {
	maps.DeleteFunc(rs.byAddr, func(_ string, r RefusedLogin) bool { return local.Now().Sub(r.last) > refusalLife })
}

// note takes the outcome of a login, and logs a change.
func (rs *refusals) note(log *slog.Logger, at realm, addr string, err error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.forgetOld()
	_, stood := rs.byAddr[addr]
	server := [realms]string{atRedis: "Redis", atSentinel: "a Sentinel"}[at]
	switch {
	case err == nil && stood:
		delete(rs.byAddr, addr)
		log.Info(server+" accepts the node's login again", "addr", addr)
	case isLoginRefused(err):
		if rs.byAddr == nil {
			rs.byAddr = make(map[string]RefusedLogin)
		}
		if rs.byAddr[addr] = (RefusedLogin{addr, at == atSentinel, err.Error(), local.Now()}); !stood {
			log.Error(server+" refuses the node's login", "addr", addr, "reply", err.Error())
		}
	}
}
