package conf

import (
	"math/rand/v2"
	"time"
)

// Secret is text that must reach no log or reply. It prints as a mask;
// string(secret) gives the text.
type Secret string

func (Secret) String() string { return "***" }

// GoString masks the secret in %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText masks the secret in JSON logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Secrets is one secret or a list of them.
type Secrets []Secret

// Bytes is a size such as 256MB.
type Bytes int64

// Jitter is a share of a TTL, or a fixed span.
type Jitter struct {
	Fraction float64
	Span     time.Duration
}

// Shorten takes a random part of the jitter off ttl, and leaves at least a millisecond.
func (j Jitter) Shorten(ttl time.Duration) time.Duration {
	return ttl - rand.N(ttl-j.Shortest(ttl)+1)
}

// Shortest is the least that Shorten returns.
func (j Jitter) Shortest(ttl time.Duration) time.Duration {
	return ttl - max(min(j.Span+time.Duration(j.Fraction*float64(ttl)), ttl-time.Millisecond), 0)
}
