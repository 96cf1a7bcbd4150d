package tiers

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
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

func (s fromSQL) group() string          { return s.Database.Name }
func (s fromSQL) longest() time.Duration { return 2 * s.Database.Conf.Timeout } // the queue, and the query

func (s fromSQL) start(t *Tiers, l *load) {
	l.shortScores = s.kind == value.ZSet && t.Redis.ShortScores()
	s.Start(l.key.Name(), l.terms.priority(), l)
}

func (s fromSQL) refreshAt(_ *Tiers, _ local.Key, _ []byte, expires local.Time) local.Time {
	if expires == local.Never {
		return expires
	}
	due := expires.Add(-s.refreshWindow(s.Conf.TTL))
	if s.ending() {
		return refreshBefore(due, expires)
	}
	return due
}

func (terms loadTerms) priority() loader.Priority {
	switch {
	case terms.background && terms.maxAge > 0:
		return loader.Spare
	case terms.background:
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
		if l.terms.maxAge > 0 {
			l.row.verified = l.row.born
		}
		l.fills, l.fence.Content, l.fence.TTL = true, l.encode(row), b.Conf.NegativeTTL
		if l.fence.Kind = l.row.kind; l.row.kind != value.Absent {
			if l.fence.TTL = b.Conf.Jitter.Shorten(b.Conf.TTL); b.ending() {
				l.fence.TTL = l.endWith(row, l.fence.TTL, now)
			}
		}
		l.row.expires = now.Add(l.fence.TTL)
	}
	l.showRow()
	l.queried <- l
}

// encode sets the result to the row as a copy holds it, and returns the row as a fill takes it.
func (l *load) encode(row loader.Row) (content [][]byte) {
	switch kind := l.binding.kind; {
	case !row.Found || kind != value.String && len(row.Fields) == 0 || l.binding.Conf.Format == conf.FormatRows && string(row.Value) == noRows:
		l.row.kind = value.Absent
		return nil
	case kind == value.String:
		l.row.kind, l.row.body = kind, value.StringBody(row.Value)
		return append(l.content[:0], row.Value)
	case kind == value.ZSet:
		row.Fields = slices.Clone(row.Fields)
		for i := 1; i < len(row.Fields); i += 2 {
			score, _ := strconv.ParseFloat(string(row.Fields[i]), 64)
			row.Fields[i] = []byte(value.SpellScore(score, l.shortScores))
		}
	}
	l.row.kind, l.row.body = l.binding.kind, value.Indexed(l.binding.kind, resp.AppendCommand(nil, row.Fields...))
	return row.Fields
}

var kinds = map[conf.Format]value.Kind{
	conf.FormatHash: value.Hash, conf.FormatMap: value.Hash, conf.FormatSet: value.Set, conf.FormatZSet: value.ZSet, conf.FormatList: value.List,
}

// KindOf is the type that a format has in Redis.
func KindOf(format conf.Format) value.Kind { return cmp.Or(kinds[format], value.String) }
