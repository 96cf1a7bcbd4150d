package conf

import "time"

const (
	defaultTimeout = 500 * time.Millisecond
	// untrackedMaxAge replaces l1.max_age's default when Redis reports no changes.
	untrackedMaxAge = time.Second
)

// A section with defaults sets them before the file's fields are read into it,
// so a zero in the file stays a zero.
type defaulter interface{ setDefaults() }

func (c *Config) setDefaults() {
	c.Listen = "127.0.0.1:6380"
	c.L1 = L1{Memory: 256 << 20, MaxAge: time.Minute, StaleIfError: 5 * time.Minute}
	c.Limits = Limits{MaxClients: 10000, MaxRequest: 512 << 20}
	c.Log = Log{Format: "text", Level: "info"}
}

func (u *Upstream) setDefaults() {
	*u = Upstream{Timeout: defaultTimeout, DeadAfter: 5 * time.Second, Tracking: true}
}

func (c *Cluster) setDefaults() { c.Listen = "127.0.0.1:7946" }

func (d *Database) setDefaults() {
	*d = Database{Timeout: time.Second, MaxConcurrency: 20, WatchMaxLag: 10 * time.Second}
}

var defaultJitter = Jitter{Fraction: 0.2}

func (l *Loader) setDefaults() {
	*l = Loader{
		Format: FormatJSON, TTL: 5 * time.Minute, Jitter: defaultJitter,
		NegativeTTL: 30 * time.Second, RefreshAhead: true, StaleIfError: time.Hour,
	}
}

// The defaults of a computed pattern's lease and wait.
const (
	DefaultLease = 5 * time.Second
	DefaultWait  = 800 * time.Millisecond
)

func (p *Computed) setDefaults() {
	*p = Computed{
		Holders: 2, Lease: DefaultLease, Wait: DefaultWait, WaitShared: 50 * time.Millisecond,
		RefreshAhead: true, Jitter: Jitter{Fraction: 0.1},
	}
}

func (b *Bloom) setDefaults() { *b = Bloom{ErrorRate: 0.001, Rebuild: time.Hour, VerifyRate: 100} }

func (w *Warm) setDefaults() { w.Rate = 10000 }

func (s *Spread) setDefaults() { s.Jitter = defaultJitter }

// Timeout is upstream.timeout, or its default for a node with no upstream.
func (c *Config) Timeout() time.Duration {
	if c.Upstream == nil {
		return defaultTimeout
	}
	return c.Upstream.Timeout
}
