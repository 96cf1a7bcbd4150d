package server

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// section is a part of INFO.
type section struct {
	name   string
	fields []field
}

type field struct{ name, value string }

func text[T ~int | ~int64 | ~uint64 | ~string](name string, value T) field {
	return field{name, fmt.Sprint(value)}
}

func bit(name string, on bool) field {
	if on {
		return field{name, "1"}
	}
	return field{name, "0"}
}

// info answers with Redis's own INFO where it can be had quickly, changed to describe one master: this node.
func info(s *session, r *request) []byte {
	var asked []string
	for _, arg := range r.args[1:] {
		asked = append(asked, strings.ToLower(string(arg)))
	}
	wanted := func(name string) bool {
		return len(asked) == 0 || slices.ContainsFunc(asked, func(a string) bool {
			return strings.EqualFold(a, name) || a == "all" || a == "everything" || a == "default"
		})
	}
	var sections []section
	if !slices.Equal(asked, []string{"tiercache"}) {
		sections = s.srv.backend.info(asked)
	}
	for _, own := range append(ownInfo(s, sections == nil), s.srv.backend.ownInfo()...) {
		at := slices.IndexFunc(sections, func(st section) bool { return st.name == own.name })
		switch {
		case at >= 0 && own.name == "Replication":
			sections[at].fields = slices.DeleteFunc(sections[at].fields, func(f field) bool { return f.name != "connected_slaves" })
			fallthrough
		case at >= 0:
			sections[at].set(own.fields)
		case wanted(own.name):
			sections = append(sections, own)
		}
	}
	for i := range sections {
		sections[i].fitPort(s)
	}
	if wanted("Tiercache") {
		sections = append(sections, tiercacheInfo(s))
	}
	var out strings.Builder
	for i, st := range sections {
		if i > 0 {
			out.WriteString("\r\n")
		}
		fmt.Fprintf(&out, "# %s\r\n", st.name)
		for _, f := range st.fields {
			fmt.Fprintf(&out, "%s:%s\r\n", f.name, f.value)
		}
	}
	return s.proto.AppendText(nil, out.String())
}

// fitPort changes the fields that only some servers have, or that a cluster client adds up.
func (st *section) fitPort(s *session) {
	for i := range st.fields {
		if f := &st.fields[i]; f.name == "server_mode" { // Valkey's name for redis_mode
			f.value = s.mode()
		}
	}
	if s.clusterPort && st.name == "Keyspace" && !s.layout().Lists {
		st.fields = nil
	}
}

func (st *section) set(fields []field) {
	for _, f := range fields {
		if at := slices.IndexFunc(st.fields, func(old field) bool { return old.name == f.name }); at >= 0 {
			st.fields[at] = f
		} else {
			st.fields = append(st.fields, f)
		}
	}
}

// info returns the INFO of all masters together. It is nil unless each answers, since a sum would be false.
func (b redisBackend) info(asked []string) (sections []section) {
	var replies []chan resp.Value
	for _, master := range b.tiers.Redis.Masters() {
		link, replied := master.Link(0), make(chan resp.Value, 1)
		if link.Down() {
			return nil
		}
		replies = append(replies, replied)
		go func() {
			reply, _ := upstream.Do(link, append([]string{"INFO"}, asked...)...)
			replied <- reply
		}()
	}
	timeout := time.After(b.tiers.Config().Timeout())
	for _, replied := range replies {
		select {
		case <-timeout:
			return nil
		case reply := <-replied:
			if reply == nil || reply.IsError() {
				return nil
			}
			sections = addInfo(sections, parseInfo(reply.String()))
		}
	}
	return sections
}

func (redisBackend) ownInfo() []section { return nil }

func (noUpstream) info([]string) []section { return nil }

func (n noUpstream) ownInfo() []section {
	return []section{{"Keyspace", []field{{"db0", fmt.Sprintf("keys=%d,expires=0,avg_ttl=0", n.tiers.L1.Stats().Values)}}}}
}

func parseInfo(info string) (sections []section) {
	for line := range strings.Lines(info) {
		line = strings.TrimRight(line, "\r\n")
		if name, ok := strings.CutPrefix(line, "# "); ok {
			sections = append(sections, section{name: name})
		} else if name, value, ok := strings.Cut(line, ":"); ok && len(sections) > 0 {
			last := &sections[len(sections)-1]
			last.fields = append(last.fields, field{name, value})
		}
	}
	return sections
}

// ownInfo is the fields that describe the node; with alone, also those that Redis would otherwise give.
func ownInfo(s *session, alone bool) []section {
	stats, uptime := s.srv.Stats(), time.Since(s.srv.started)
	sections := []section{
		{"Server", []field{
			text("redis_mode", s.mode()), text("process_id", os.Getpid()), text("tcp_port", s.sock.Local.(*net.TCPAddr).Port),
			text("uptime_in_seconds", int64(uptime/time.Second)), text("uptime_in_days", int64(uptime/(24*time.Hour))),
		}},
		{"Clients", []field{
			text("connected_clients", stats.Clients), text("maxclients", s.srv.maxClients()), text("tracking_clients", stats.Tracking),
		}},
		{"Persistence", []field{text("loading", 0)}},
		{"Stats", []field{
			text("total_connections_received", stats.Accepted), text("total_commands_processed", stats.Commands+s.ran),
			text("rejected_connections", stats.Rejected),
		}},
		{"Replication", []field{text("role", "master")}},
		{"Cluster", []field{bit("cluster_enabled", s.clusterPort)}},
	}
	if alone {
		l1 := s.tiers.L1.Stats()
		sections[0].fields = slices.Insert(sections[0].fields, 0, text("redis_version", redisVersion(s)))
		sections[1].set([]field{text("blocked_clients", stats.Blocked)})
		sections = append(sections, section{"Memory", []field{text("used_memory", l1.ValueBytes+l1.AbsentBytes)}})
	}
	return sections
}

// withinField removes what clients split an INFO line at.
var withinField = strings.NewReplacer("\r", " ", "\n", " ", ",", ";", "=", " ")

func tiercacheInfo(s *session) section {
	t := s.tiers
	stats, l1 := t.Stats(), t.L1.Stats()
	members, lagging := t.Peers.Members(), 0
	for _, member := range members {
		if member.Lagging {
			lagging++
		}
	}
	fields := []field{
		text("version", s.srv.version), bit("ready", s.srv.node.Ready()), text("members", len(members)),
		text("lagging_members", lagging), bit("in_step", t.Peers.InStep()), text("upstream", s.srv.backend.state()),
		text("l1_keys", l1.Values), text("l1_absent_keys", l1.Absent), text("l1_bytes", l1.ValueBytes+l1.AbsentBytes),
		text("l1_limit", int64(t.Config().L1.Memory)), text("l1_evictions", l1.Evictions),
	}
	refusals := t.Redis.RefusedLogins()
	if fields = append(fields, text("upstream_logins_refused", len(refusals))); len(refusals) > 0 {
		first := refusals[0]
		fields = append(fields, field{"upstream_refusal", fmt.Sprintf("addr=%s,sentinel=%s,reply=%s", first.Addr, bit("", first.Sentinel).value, withinField.Replace(first.Reply))})
	}
	fields = append(fields, replicaInfo(t.Redis.ReplicaStats())...)
	if layout := t.Slots().Layout(); layout != nil {
		fields = append(fields, text("slots", layout.Own.Len()), text("slots_stage", layout.Stage), text("slot_holders", len(layout.Holders)),
			bit("slots_own_loads", layout.Universal))
	}
	for origin := range tiers.Origins {
		var count uint64
		for _, answers := range stats.Answers {
			count += answers[origin]
		}
		fields = append(fields, text("answers_"+origin.String(), count))
	}
	var loads, failed, refused uint64
	for _, l := range t.Loaders().All() {
		st := l.Stats()
		loads, failed, refused = loads+st.Keys, failed+st.Failed, refused+st.Refused
	}
	var bytes, verified, found, falsePositives uint64
	for _, st := range s.srv.node.FilterStats() {
		bytes, verified, found, falsePositives = bytes+st.Bytes, verified+st.Verified, found+st.FoundByVerify, falsePositives+st.FalsePositives
	}
	fields = append(fields,
		text("coalesced", stats.Coalesced), text("loads", loads), text("loads_failed", failed), text("loads_refused", refused),
		text("owed_deletes", stats.OwedDeletes), text("purges", stats.Purges), text("pending_purges", stats.PendingPurges),
		text("bloom_bytes", bytes), text("bloom_verified", verified), text("bloom_found_by_verify", found), text("bloom_false_positives", falsePositives),
		text("held_bytes", s.srv.quota.Used()), text("goroutines", runtime.NumGoroutine()),
	)
	for event := range tiers.CopyEvents {
		fields = append(fields, text("copies_"+event.String(), stats.Copies[event]))
	}
	for event := range tiers.LeaseEvents {
		var count uint64
		for _, counts := range stats.Leases {
			count += counts[event]
		}
		fields = append(fields, text("computed_"+event.String(), count))
	}
	fields = append(fields, text("computed_open", stats.OpenLeases))
	for _, d := range t.Loaders().Databases() {
		st := d.Stats()
		line := fmt.Sprintf("reachable=%s,breaker=%s,slots=%d,in_use=%d,held=%d,queued=%d,statements=%d,sharers=%d",
			bit("", st.Reachable).value, st.Breaker, st.Slots, st.SlotsInUse, st.SlotsHeld, st.Queued, st.Statements, t.Sharers(d.Name))
		if st.Fault != "" {
			line += ",cause=" + st.Fault
		}
		fields = append(fields, field{"database_" + d.Name, line})
	}
	for _, st := range s.srv.node.StreamStats() {
		line := fmt.Sprintf("up=%s,follower=%s,lag_ms=%d,changes=%d,keys=%d,purges=%d,late=%d",
			bit("", st.Up).value, bit("", st.Self).value, st.Lag.Milliseconds(), st.Changes, st.Keys, st.Purges, len(st.Late))
		if !st.Up && st.Cause != "" {
			line += ",cause=" + withinField.Replace(st.Cause)
		}
		fields = append(fields, field{"watch_" + st.Database, line})
	}
	fields = append(fields, regionFields(t)...)
	for i := range fields {
		fields[i].name = "tiercache_" + fields[i].name
	}
	return section{"Tiercache", fields}
}
