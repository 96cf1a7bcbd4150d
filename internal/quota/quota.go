// Package quota bounds the bytes of the requests and replies that a node holds
// for its clients. Nobody ever waits for room, or a client that does not read
// could hold up the others: what is not admitted is streamed, or read again later.
package quota

import (
	"sync"
	"sync/atomic"
)

const (
	// Free is the size up to which a request or a reply is not counted. Each client's window bounds those.
	Free = 4 << 10
	// Floor is what an account may hold, however full the pool is.
	Floor = 256 << 10
	// Share is what an account may hold while the pool has room.
	Share = 8 << 20
)

// Pool is the bytes that all clients share.
type Pool struct {
	size    int64
	reserve atomic.Int64
	used    atomic.Int64
}

// NewPool makes a pool of size bytes.
func NewPool(size int64) *Pool { return &Pool{size: size} }

// SetReserve says how far [Account.Insist] may overdraw the pool.
func (p *Pool) SetReserve(bytes int64) { p.reserve.Store(bytes) }

// Used is what all accounts hold.
func (p *Pool) Used() int64 { return p.used.Load() }

// Account is what one client holds. Any goroutine may use it. A nil one is the node's own, and admits everything.
type Account struct {
	pool   *Pool
	closed chan struct{}

	mu   sync.Mutex
	held atomic.Int64
	over bool
}

// NewAccount must be paired with Close.
func (p *Pool) NewAccount() *Account { return &Account{pool: p, closed: make(chan struct{})} }

// Admit takes n bytes if there is room. One thing alone may be larger than the Share.
func (a *Account) Admit(n int) bool {
	return a.take(int64(n), func(held, used int64) bool {
		return held <= Floor || (held <= Share || held == int64(n)) && used <= a.pool.size
	})
}

// Insist takes n bytes that cannot be streamed, unless they would overdraw the pool by more than its reserve.
func (a *Account) Insist(n int) bool {
	return a.take(int64(n), func(held, used int64) bool { return held <= Floor || used <= a.pool.size+a.pool.reserve.Load() })
}

// Charge takes n bytes that are in memory already.
func (a *Account) Charge(n int) { a.take(int64(n), func(_, _ int64) bool { return true }) }

// take asks allowed about the sums that would result.
func (a *Account) take(n int64, allowed func(held, used int64) bool) bool {
	if a == nil {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over || !allowed(a.held.Load()+n, a.pool.used.Load()+n) {
		return false
	}
	a.add(n)
	return true
}

func (a *Account) add(n int64) {
	a.held.Add(n)
	a.pool.used.Add(n)
}

// Release gives back n bytes.
func (a *Account) Release(n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(-min(int64(n), a.held.Load()))
}

// Held is what the account has taken.
func (a *Account) Held() int { return int(a.held.Load()) }

// Reset gives back everything.
func (a *Account) Reset() {
	if held := a.Held(); held > 0 {
		a.Release(held)
	}
}

// Full reports that the client should start nothing more. It leaves room for the replies that are on their way.
func (a *Account) Full() bool {
	held := a.held.Load()
	return held > Floor/2 && (held >= Share/2 || a.pool.used.Load() >= a.pool.size)
}

// Close gives back everything, and admits nothing more.
func (a *Account) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.over {
		a.over = true
		a.add(-a.held.Load())
		close(a.closed)
	}
}

// Closed is closed by Close.
func (a *Account) Closed() <-chan struct{} { return a.closed }
