package admin

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"tiercache/tiers"
)

// The metrics, the status and the finding for audit_rate.

// wrongMemory is how long a wrong value is spoken of. It has been repaired, but is a sample of others.
const wrongMemory = 10 * time.Minute

var auditFamilies = []family{
	{counter, "audit_keys_total", "Cached keys that this node's audit has sampled, by how they compared with SQL.", []string{"loader", "result"},
		func(s *snapshot, out series) {
			for _, l := range s.loaders { // from 0, or Prometheus would miss what an audit finds before its first scrape
				name, a := l.conf.Name, s.Audits[l.conf.Name]
				out.add(float64(a.Right), name, "right")
				out.add(float64(a.Wrong), name, "wrong")
				out.add(float64(a.Skipped), name, "skipped")
			}
		}},
	perAudit(counter, "audit_wrong_age_seconds_total", "The sum of the times for which the wrong values had at least been cached.", func(a tiers.Audit) time.Duration { return a.AgeSum }),
	perAudit(gauge, "audit_wrong_age_max_seconds", "The longest of those times.", func(a tiers.Audit) time.Duration { return a.MaxAge }),
}

func perAudit(kind prometheus.ValueType, name, help string, value func(tiers.Audit) time.Duration) family {
	return family{kind, name, help, []string{"loader"}, func(s *snapshot, out series) {
		for loader, a := range s.Audits {
			out.add(value(a).Seconds(), loader)
		}
	}}
}

// auditStatus counts since the node started.
type auditStatus struct {
	Right         uint64  `json:"right"`
	Wrong         uint64  `json:"wrong"`
	Skipped       uint64  `json:"skipped"`
	MaxAgeSeconds float64 `json:"max_age_seconds"`

	latelyWrong bool
}

// audit is nil for a loader with no audit_rate.
func (s *snapshot) audit(loader string) *auditStatus {
	a, audited := s.Audits[loader]
	if !audited {
		return nil
	}
	return &auditStatus{Right: a.Right, Wrong: a.Wrong, Skipped: a.Skipped, MaxAgeSeconds: a.MaxAge.Seconds()}
}

func wrongValues(st *status) string {
	l := find(st.Loaders, func(l loaderStatus) bool { return l.Audit != nil && l.Audit.latelyWrong })
	if l.Audit == nil {
		return ""
	}
	return fmt.Sprintf("loader %s has had wrong values in the last ten minutes, so some writes do not delete their keys: the audit has repaired %s of %s, and the log names them",
		l.Name, figure(float64(l.Audit.Wrong)), some(float64(l.Audit.Right+l.Audit.Wrong), "sampled key"))
}
