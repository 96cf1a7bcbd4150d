package connect

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// hostPatience is the longest turn of one host among several, without connect_timeout.
	hostPatience = 2 * time.Second
	// silencePenalty is how long a host that has used up its turn is tried last.
	silencePenalty = 30 * time.Second

	// RoleLife is how long one of several hosts is taken to stay the primary, or writable. A switchover need not end its sessions.
	RoleLife = 5 * time.Second

	anyHost = -1
)

type postgresHost struct {
	config      *pgx.ConnConfig
	silentUntil atomic.Int64 // in Unix nanoseconds
}

func (h *postgresHost) penalise() { h.silentUntil.Store(time.Now().Add(silencePenalty).UnixNano()) }

// chooseHosts applies target_session_attrs. Where that leaves a choice, a stream takes the primary, whose log
// has every change first, and so do the loads beside it, or they could read a row back from before its change.
func (l *login) chooseHosts(attrs string, suits pgconn.ValidateConnectFunc, purpose Purpose, watched bool) {
	p := l.postgres
	p.suits, p.orAny = suits, attrs == "prefer-standby"
	switch {
	case len(p.hosts) == 1:
	case purpose == Stream:
		if p.shuffle = false; suits == nil || p.orAny {
			p.suits, p.orAny = pgconn.ValidateConnectTargetSessionAttrsPrimary, false
		}
	case watched && suits == nil && attrs == "" && !p.shuffle:
		p.suits = pgconn.ValidateConnectTargetSessionAttrsPrimary
		l.route += " primary only"
	default:
		l.session.MayLag = attrs != "primary" && attrs != "read-write"
	}
	if len(p.hosts) > 1 && p.suits != nil {
		l.session.MaxAge = RoleLife
	}
}

// order lists the hosts' numbers as they are to be tried.
func (p *postgresLogin) order() []int {
	var heard, silent []int
	for i, h := range p.hosts {
		if time.Now().UnixNano() < h.silentUntil.Load() {
			silent = append(silent, i)
		} else {
			heard = append(heard, i)
		}
	}
	if p.shuffle {
		shuffle(heard)
	}
	return slices.Concat(heard, silent)
}

// turn is how long a host is tried before the next one is, so that all are tried in ctx's time.
func (h *postgresHost) turn(ctx context.Context, hosts int) time.Duration {
	turn := h.config.ConnectTimeout
	if turn == 0 {
		turn = hostPatience
	}
	if deadline, ok := ctx.Deadline(); ok {
		turn = min(turn, time.Until(deadline)/time.Duration(hosts))
	}
	return turn
}

// An attempt is the outcome of connecting to one host.
type attempt[T any] struct {
	host       int
	conn       T
	lastResort bool
	err        error
}

// firstHost gives each host its turn. One that is only slow goes on beside the next, and may still win,
// unless another has refused the login and renewed reports new credentials, which need the time for their try.
func firstHost[T any](ctx context.Context, p *postgresLogin, order []int, try func(context.Context, int) attempt[T], discard func(T), renewed func() bool) attempt[T] {
	if len(order) == 1 {
		return try(ctx, order[0])
	}
	ctx, cancel := context.WithCancel(ctx)
	outcomes, running := make(chan attempt[T], len(order)), 0
	var spares []attempt[T]
	var failures []error
	defer func() {
		cancel()
		go func() {
			for range running {
				spares = append(spares, <-outcomes)
			}
			for _, a := range spares {
				if a.err == nil {
					discard(a.conn)
				}
			}
		}()
	}()
	// await returns a connection that suits, or else once host has ended or timeout has come. With anyHost, any connection ends it.
	await := func(host int, timeout <-chan time.Time) (a attempt[T], suits bool) {
		for running > 0 {
			select {
			case <-timeout:
				p.hosts[host].penalise()
				return a, false
			case a = <-outcomes:
			}
			switch running--; {
			case a.err != nil:
				if failures = append(failures, a.err); errors.Is(a.err, context.DeadlineExceeded) {
					p.hosts[a.host].penalise()
				}
			case a.lastResort:
				spares = append(spares, a)
			default:
				p.hosts[a.host].silentUntil.Store(0)
				return a, true
			}
			if a.host == host || host == anyHost && len(spares) > 0 {
				break
			}
		}
		return a, false
	}
	for i, host := range order {
		running++
		// A last resort is of no use once the time is up, so the last host does not get all that is left.
		timeout := time.After(p.hosts[host].turn(ctx, max(2, len(order)-i)))
		go func() { outcomes <- try(ctx, host) }()
		if a, suits := await(host, timeout); suits {
			return a
		}
	}
	if len(spares) == 0 && (!has[*Fault](errors.Join(failures...)) || !renewed()) {
		if a, suits := await(anyHost, nil); suits {
			return a
		}
	}
	if len(spares) == 0 {
		return attempt[T]{err: errors.Join(failures...)}
	}
	first := spares[0]
	spares = spares[1:]
	return first
}
