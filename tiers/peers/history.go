package peers

import (
	"slices"
	"strings"
	"time"

	"tiercache/cluster"
	"tiercache/tiers/upstream"
)

// history is the replication IDs of a Redis's masters. A replica has its master's,
// and one that is promoted keeps the old one beside its new one. It is empty if Redis does not allow INFO.
type history struct {
	Now    []string `json:"now"`
	Before []string `json:"before"`
}

const (
	historyPause = time.Second
	// deniedHistoryPause keeps a user without INFO from filling Redis's ACL log.
	deniedHistoryPause = 10 * time.Minute
)

func historyOf(traits cluster.Traits) history {
	return history{strings.Fields(traits[traitRedis]), strings.Fields(traits[traitRedisBefore])}
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(id string) bool { return slices.Contains(b, id) })
}

func (h history) known() bool              { return len(h.Now) > 0 }
func (h history) same(other history) bool  { return overlap(h.Now, other.Now) }
func (h history) equal(other history) bool { return slices.Equal(h.Now, other.Now) }

// related reports two sides of a failover, or a Redis and what was once its replica.
func (h history) related(other history) bool {
	return overlap(slices.Concat(h.Now, h.Before), slices.Concat(other.Now, other.Before))
}

// readHistory asks the masters that are up, and returns how soon to ask again. In an outage the last history stands.
func (v *Vetter) readHistory() (again time.Duration) {
	var read history
	for _, m := range v.redis.Masters() {
		link := m.Link(0)
		if link.Down() {
			continue
		}
		reply, err := upstream.Do(link, "INFO", "replication")
		if code := reply.Code(); code == "NOPERM" || code == "ERR" {
			v.setHistory(history{})
			return deniedHistoryPause
		} else if err != nil {
			continue
		}
		for line := range strings.FieldsSeq(reply.String()) {
			switch field, id, _ := strings.Cut(line, ":"); {
			case strings.Trim(id, "0") == "":
			case field == "master_replid":
				read.Now = append(read.Now, id)
			case field == "master_replid2":
				read.Before = append(read.Before, id)
			}
		}
	}
	if read.known() {
		v.setHistory(read)
	}
	return historyPause
}

func (v *Vetter) setHistory(h history) {
	v.proofs.mu.Lock()
	changed := !v.proofs.own.equal(h)
	v.proofs.own = h
	if changed {
		for _, p := range v.proofs.byNode {
			p.probeSoon()
		}
	}
	v.proofs.mu.Unlock()
	if changed {
		v.compareHistories()
		v.publishTraits()
	}
}
