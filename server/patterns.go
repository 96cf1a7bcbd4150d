package server

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"tiercache/cluster"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/peers"
	"tiercache/traffic"
)

// What the nodes see of the traffic on plain keys. Reads reach the recorder from tiers, and writes from here.

// Patterns is those of the whole cluster, but for nodes that do not answer in time. It asks every node, so it is not for every second.
func (s *Server) Patterns(ctx context.Context) []traffic.Pattern { return s.patternsFor(ctx, nil) }

// NearMisses is this node's reads of missing keys that just miss a loader's pattern. It costs next to nothing.
func (s *Server) NearMisses() []traffic.NearMiss { return s.traffic.NearMisses() }

// patternsFor takes nil for a user with no rules.
func (s *Server) patternsFor(ctx context.Context, u *user) []traffic.Pattern {
	nodes := s.tiers.Peers
	ctx, cancel := context.WithTimeout(ctx, nodes.Timeout())
	defer cancel()
	others := slices.DeleteFunc(nodes.Sharing(peers.SameRedis).Members(), func(m cluster.Member) bool { return m.Self || m.Lagging })
	asked := time.Now()
	answers := append(nodes.AskEach(ctx, cluster.Traffic, others, nil), cluster.Answer{Reply: s.traffic.Encode()})
	answered := time.Now()
	var seen []*traffic.Observation
	for _, answer := range answers {
		if o, err := traffic.Decode(answer.Reply, asked, answered); answer.Err == nil && err == nil {
			seen = append(seen, o)
		}
	}
	return traffic.Infer(seen, traffic.Setting{Config: s.tiers.Config(), Loaders: s.tiers.Loaders(), MayRead: u.mayRead})
}

func (s *Server) serveTraffic(context.Context, []byte) ([]byte, error) {
	return s.traffic.Encode(), nil
}

// patterns gives a map for each pattern. A field that does not apply is nil.
func patterns(s *session, _ *request) []byte {
	found := s.srv.patternsFor(context.Background(), s.access.restricted)
	out := redcon.AppendArray(nil, len(found))
	number := func(name string, n int64) { out = redcon.AppendInt(resp.AppendBulk(out, name), n) }
	text := func(name, text string) {
		if out = resp.AppendBulk(out, name); text == "" {
			out = append(out, s.proto.Null()...)
		} else {
			out = resp.AppendBulk(out, text)
		}
	}
	for _, p := range found {
		out = s.proto.AppendMap(out, 12)
		text("pattern", p.Key)
		number("db", int64(p.DB))
		number("reads", p.Reads.Total)
		number("hits", p.Hits.Total)
		number("misses", p.Misses.Total)
		number("repeated_computations", p.Repeats.Total)
		number("miss_to_set_ms", p.FillTime.Round(time.Millisecond).Milliseconds())
		text("computed", p.Lines)
		text("why_not", p.WhyNot)
		text("near_loader", p.NearMiss.Loader)
		text("near_why", p.NearMiss.Why)
		number("near_reads_per_second", int64(math.Ceil(p.NearMiss.Rate)))
	}
	return out
}

// noteWrite tells the recorder of a command that has been run, or sent to Redis.
func noteWrite(s *session, db int, r *request) {
	if len(r.keys) == 0 || r.onlyReads() || r.is(namesChannels) {
		return
	}
	act := r.act()
	// An EXPIRE straight after a SET, or in its transaction, is part of it. So is the next one, as after an MSET.
	endsSet := act == traffic.Expire && s.lastSet > 0 && s.commandNumber() <= s.lastSet+1
	if endsSet || act == traffic.Set || act == traffic.Add {
		s.lastSet = s.commandNumber()
	}
	if endsSet || r.spec.Name == "getex" { // a computed key may be read that way
		return
	}
	for _, at := range r.keys {
		if s.srv.traffic.Wrote(db, view(r.args[at]), act); act == traffic.Delete {
			s.tiers.L1.Deleted(db, view(r.args[at]))
		}
	}
}

func (r *request) act() traffic.Act {
	has := func(option string) bool {
		return len(r.args) > 3 && slices.ContainsFunc(r.args[3:], func(arg []byte) bool { return isWord(arg, option) })
	}
	switch name := r.spec.Name; {
	case name == "set" && (has("XX") || has("GET") || has("KEEPTTL")):
		return traffic.Edit
	case name == "set" && has("NX"), name == "setnx", name == "msetnx":
		return traffic.Add
	case name == "set", name == "setex", name == "psetex", name == "mset":
		return traffic.Set
	case r.effect == tiers.Deletes:
		return traffic.Delete
	case r.effect == tiers.SetsTTL:
		return traffic.Expire
	case r.effect == tiers.Anything:
		return traffic.Script
	}
	return traffic.Edit
}
