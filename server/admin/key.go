package admin

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"tiercache/tiers"
	"tiercache/tiers/local"
)

// The page's questions about one key. No answer holds a value.

const (
	largestQuestion = 1 << 20
	// verifyPatience is within the port's timeout for a reply.
	verifyPatience = 20 * time.Second
)

type fact struct {
	Label string `json:"label"`
	Text  string `json:"text"`
	// Level is empty for a fact that is neither good nor bad.
	Level level `json:"level"`
}

// aboutKey serves the facts of the key that a request names. It is a POST, which keeps the name out
// of proxies' logs, and which another site's page may not send: that could spend the database's budget.
func (s *Server) aboutKey(facts func(context.Context, local.Key) []fact) http.Handler {
	return http.NewCrossOriginProtection().Handler(s.onceStarted(func(w http.ResponseWriter, r *http.Request) {
		var question struct {
			Key string `json:"key"`
			DB  uint16 `json:"db"`
		}
		switch err := json.NewDecoder(http.MaxBytesReader(w, r.Body, largestQuestion)).Decode(&question); {
		case err != nil:
			http.Error(w, "The question needs a key of at most 1 MB, and a database's number: "+err.Error(), http.StatusBadRequest)
		case s.tiers.Redis.Locked():
			http.Error(w, sentences(lockedOut), http.StatusForbidden)
		case int(question.DB) >= s.tiers.Redis.Databases():
			http.Error(w, "There is no such database.", http.StatusBadRequest)
		default:
			sendJSON(w, facts(r.Context(), local.KeyOf(int(question.DB), []byte(keyNamed(question.Key)))))
		}
	}))
}

// explain is EXPLAIN, with every node's copy in the place of this one's.
func (s *Server) explain(ctx context.Context, key local.Key) (facts []fact) {
	for line := range strings.Lines(s.tiers.Explain(key)) {
		if label, text, _ := strings.Cut(line, ":"); label != "l1" {
			facts = append(facts, fact{Label: label, Text: strings.TrimSpace(text)})
			continue
		}
		for _, n := range s.tiers.Inspect(ctx, key).Nodes {
			f := fact{Label: "node " + n.Addr, Text: n.State}
			if n.Self {
				f.Label = "this node"
			}
			if !n.Answered {
				f.Level = notice
			}
			facts = append(facts, f)
		}
	}
	return facts
}

// verify is VERIFY. It is asked apart, since a difference takes seconds.
func (s *Server) verify(ctx context.Context, key local.Key) []fact {
	if s.tiers.LoaderOf(key.DB(), key.Name()) == nil {
		return []fact{{Label: "verify", Text: "only a loader's key can be compared with SQL"}}
	}
	ctx, cancel := context.WithTimeout(ctx, verifyPatience)
	defer cancel()
	v, err := s.tiers.Verify(ctx, key)
	if err != nil {
		return []fact{{"verify", err.Error(), fault}}
	}
	_, details, _ := strings.Cut(strings.TrimSpace(v.String()), "\n")
	summary := fact{"verify", v.Summary(), well}
	if v.Verdict() == tiers.Differs {
		summary.Level = fault
	} else if len(v.With(tiers.NotCompared, tiers.Changing)) > 0 {
		summary.Level = notice
	}
	return []fact{summary, {Text: details}}
}
