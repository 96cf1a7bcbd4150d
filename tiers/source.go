package tiers

import (
	"time"

	"tiercache/conf"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// source is where a key's value comes from when Redis lacks it: SQL, or for a computed key a client (computed.go).
type source interface {
	// group names the nodes that may own its keys.
	group() string
	// longest is how long it may take.
	longest() time.Duration
	// start runs on the owner, once the fence is taken. It sends l to l.queried when l.row is set.
	start(t *Tiers, l *load)
	// refreshAt is from when a read has the value replaced.
	refreshAt(t *Tiers, key local.Key, body []byte, expires local.Time) local.Time
}

type fromSQL struct{ *binding }

func (s fromSQL) group() string           { return s.Database.Name }
func (s fromSQL) longest() time.Duration  { return 2 * s.Database.Conf.Timeout } // the queue, and the query
func (s fromSQL) start(_ *Tiers, l *load) { s.Start(l.key.Name(), l.terms.priority(), l) }

func (s fromSQL) refreshAt(_ *Tiers, _ local.Key, _ []byte, expires local.Time) local.Time {
	if expires == local.Never {
		return expires
	}
	return expires.Add(-s.refreshWindow(s.Conf.TTL))
}

func (terms loadTerms) priority() loader.Priority {
	if terms.background {
		return loader.Background
	}
	return loader.Waiting
}

// Loaded takes the query's result.
func (l *load) Loaded(row loader.Row, err error) {
	if b, now := l.binding, local.Now(); err != nil {
		l.row.err = loadError(b, err)
	} else {
		b.loadTook(now.Sub(l.row.born))
		l.fills, l.fence.Content, l.fence.TTL = true, l.encode(row), b.Conf.NegativeTTL
		if l.row.kind != value.Absent {
			l.fence.TTL = b.Conf.Jitter.Shorten(b.Conf.TTL)
		}
		l.row.expires = now.Add(l.fence.TTL)
	}
	l.queried <- l
}

// encode sets the result to the row as a copy holds it, and returns the row as a fill takes it.
func (l *load) encode(row loader.Row) (content [][]byte) {
	switch format := l.binding.Conf.Format; {
	case format == conf.FormatHash && len(row.Fields) > 0:
		l.row.kind, l.row.body = value.Hash, value.HashBody(row.Fields)
		return row.Fields
	case !row.Found || format == conf.FormatHash || format == conf.FormatRows && string(row.Value) == noRows:
		l.row.kind = value.Absent
		return nil
	}
	l.row.kind, l.row.body = value.String, value.StringBody(row.Value)
	return append(l.content[:0], row.Value)
}
