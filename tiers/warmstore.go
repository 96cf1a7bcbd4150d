package tiers

import (
	"errors"
	"slices"

	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/warm"
)

// warmStore is the read path, as the warm-up uses it.
type warmStore struct {
	t            *Tiers
	streamsReady func() bool
}

// WarmStore is for the warm-up, which waits until the change streams are ready.
func (t *Tiers) WarmStore(streamsReady func() bool) warm.Store { return warmStore{t, streamsReady} }

// PurgeDue waits for the purge with which a change stream starts. See TestWarmUpOutlastsTheStreamsPurges.
func (s warmStore) PurgeDue(l *loader.Loader) bool {
	if len(l.Conf.Watch) == 0 {
		return false
	}
	underWay := func(p *pendingPurge) bool { return p.loader == l.Name && !p.stuck() }
	return !s.streamsReady() || s.t.RedisUp() && slices.ContainsFunc(s.t.purges.pending(), underWay)
}

func (s warmStore) Has(l *loader.Loader, names []string) ([]bool, error) {
	return s.t.l2.has(s.t.rules.Load().bindings[l], keysOf(l, names))
}

func (s warmStore) Warm(l *loader.Loader, names []string) (failures []error) {
	return s.t.preload(keysOf(l, names), true)
}

// preload loads those of the keys that Redis lacks, for no reader.
func (t *Tiers) preload(keys []local.Key, background bool) (failures []error) {
	var claims []*claim
	for _, key := range keys {
		if b := t.bindingOf(key); !b.queries() {
			failures = append(failures, errLoaderDiffers)
		} else {
			claims = append(claims, &claim{key: key, binding: b, terms: loadTerms{due: whenAbsent, background: background, forRedis: t.link(key).Fillable()}})
		}
	}
	for ended := range t.askOwners(claims) {
		for _, c := range ended {
			if c.result.err != nil {
				failures = append(failures, errors.New(resp.Value(c.result.err).String()))
			}
		}
	}
	return failures
}
