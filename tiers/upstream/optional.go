package upstream

import (
	"slices"
	"strings"
	"time"

	"tiercache/tiers/local"
)

// A prefix that only kept replies need is optional. Queues and scoreboards are written
// far more than they are read, and their reports would slow both Redis and the node for nothing.

const (
	// HitsPerCredit is how many hits one call of Credit stands for.
	HitsPerCredit = 64
	// An optional prefix is shunned once it has cost needlessReports within trialTime, and more than this many for each hit.
	reportsPerHit = 4
	trialTime     = time.Second
	// The pause doubles while it keeps failing its next trial. It is long, since giving a prefix up restarts tracking.
	firstShun, longestShun = time.Minute, time.Hour
)

// trial is an optional prefix's last second.
type trial struct {
	began   local.Time
	reports int
}

type shunned struct {
	text  string
	until local.Time
	pause time.Duration
}

// TrackIfWorthIt is Track for a reply, and reports false if its prefix is shunned.
func (l *Link) TrackIfWorthIt(name string) bool {
	f := l.master.feed
	if f.off() {
		return true
	}
	if f.prefixOf(name) == nil {
		if l.Down() || f.shunOf(name).until > local.Now() {
			return false
		}
		f.addOptional(strings.Clone(familyOf(name)))
	}
	l.use(f.prefixOf(name), name)
	return true
}

// Credit counts hits on a key's replies.
func (l *Link) Credit(name string) {
	if p := l.master.feed.prefixOf(name); p != nil {
		p.hits.Add(HitsPerCredit)
	}
}

func (f *feed) addOptional(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	texts := f.texts()
	f.want(append(texts, text))
	// One that has taken others in may be needed for them.
	if p := f.prefixOf(text); p.text == text && len(f.texts()) > len(texts) && !p.needed.Load() {
		p.optional = true
	}
}

func (f *feed) shunOf(name string) shunned {
	if all := f.shunned.Load(); all != nil {
		if at := slices.IndexFunc(*all, func(s shunned) bool { return strings.HasPrefix(name, s.text) }); at >= 0 {
			return (*all)[at]
		}
	}
	return shunned{}
}

// failsTrial reports that p is now shunned. It needs the lock.
func (f *feed) failsTrial(p *prefix, now local.Time) bool {
	if !p.optional || p.needed.Load() {
		return false
	}
	if p.trial.reports < max(needlessReports, reportsPerHit*int(p.hits.Load())) {
		if now.Sub(p.trial.began) >= trialTime {
			p.trial = trial{began: now}
			p.hits.Store(0)
		}
		return false
	}
	pause := firstShun
	if last := f.shunOf(p.text); now.Sub(last.until) < longestShun {
		pause = min(max(2*last.pause, firstShun), longestShun)
	}
	all := []shunned{{p.text, now.Add(pause), pause}}
	if old := f.shunned.Load(); old != nil {
		all = append(all, slices.DeleteFunc(slices.Clone(*old), func(s shunned) bool { return s.text == p.text })...)
	}
	f.shunned.Store(new(all[:min(len(all), mostPrefixes)]))
	return true
}
