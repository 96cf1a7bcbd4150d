package server

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/peers"
	"tiercache/tiers/slots"
)

// How CLUSTER describes the nodes: each is a master with no replicas. One that is lost is
// left out, not flagged as failed, since some clients would still send it their commands for every master.

// master is a node as a cluster client sees it.
type master struct {
	slots.Holder
	id, host string
	port     int64
	epoch    int
}

// nodeID outlasts a restart, as a Redis Cluster node's does.
func nodeID(addr string) string {
	sum := sha256.Sum256([]byte(addr))
	return hex.EncodeToString(sum[:20])
}

func masterOf(h slots.Holder, epoch int) master {
	host, portText, _ := net.SplitHostPort(h.Addr) // conf has checked it
	port, _ := strconv.ParseInt(portText, 10, 64)
	return master{h, nodeID(h.Addr), host, port, epoch}
}

// endpoint is host:port as Redis Cluster spells it, with no brackets around an IPv6 host.
func (m master) endpoint() string { return fmt.Sprintf("%s:%d", m.host, m.port) }

func slotHolders(l *peers.Layout) (masters []master) {
	for i, h := range l.Holders {
		masters = append(masters, masterOf(h, i+1))
	}
	return masters
}

// knownMasters includes this node even while it has no slots.
func knownMasters(l *peers.Layout) []master {
	if l.Own.Len() > 0 {
		return slotHolders(l)
	}
	return append(slotHolders(l), masterOf(slots.Holder{Addr: l.Addr}, 0))
}

func clusterSlots(s *session, _ *request) []byte {
	type entry struct {
		slots.Range
		master
	}
	var entries []entry
	for _, m := range slotHolders(s.tellLayout()) {
		for _, r := range m.Slots.Ranges() {
			entries = append(entries, entry{r, m})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.First, b.First) })
	out := redcon.AppendArray(nil, len(entries))
	for _, e := range entries {
		out = appendRange(redcon.AppendArray(out, 3), e.Range)
		out = redcon.AppendInt(resp.AppendBulk(redcon.AppendArray(out, 4), e.host), e.port)
		out = s.proto.AppendMap(resp.AppendBulk(out, e.id), 0)
	}
	return out
}

func appendRange(out []byte, r slots.Range) []byte {
	return redcon.AppendInt(redcon.AppendInt(out, int64(r.First)), int64(r.Last))
}

func clusterShards(s *session, _ *request) []byte {
	masters, portName := slotHolders(s.tellLayout()), "port"
	if s.srv.tls.Load() != nil {
		portName = "tls-port"
	}
	out := redcon.AppendArray(nil, len(masters))
	for _, m := range masters {
		ranges := m.Slots.Ranges()
		out = redcon.AppendArray(resp.AppendBulk(s.proto.AppendMap(out, 2), "slots"), 2*len(ranges))
		for _, r := range ranges {
			out = appendRange(out, r)
		}
		out = s.proto.AppendMap(redcon.AppendArray(resp.AppendBulk(out, "nodes"), 1), 7)
		out = redcon.AppendInt(appendBulks(out, "id", m.id, portName), m.port)
		out = redcon.AppendInt(appendBulks(out, "ip", m.host, "endpoint", m.host, "role", "master", "replication-offset"), 0)
		out = appendBulks(out, "health", "online")
	}
	return out
}

func appendBulks(out []byte, texts ...string) []byte {
	for _, text := range texts {
		out = resp.AppendBulk(out, text)
	}
	return out
}

func clusterNodes(s *session, _ *request) []byte {
	var text strings.Builder
	l := s.tellLayout()
	for _, m := range knownMasters(l) {
		flags := "master"
		if m.Addr == l.Addr {
			flags = "myself,master"
		}
		fmt.Fprintf(&text, "%s %s@0 %s - 0 0 %d connected", m.id, m.endpoint(), flags, m.epoch)
		for _, r := range m.Slots.Ranges() {
			fmt.Fprintf(&text, " %d-%d", r.First, r.Last)
		}
		text.WriteByte('\n')
	}
	return s.proto.AppendText(nil, text.String())
}

func clusterInfo(s *session, _ *request) []byte {
	l := s.layout()
	masters := knownMasters(l)
	// Valkey GLIDE trusts a scan of this node only if that is the same before and after. The others' epochs only have to differ.
	epoch := l.Edition + slots.Count
	var out strings.Builder
	for _, f := range []field{
		text("state", "ok"), text("slots_assigned", slots.Count), text("slots_ok", slots.Count), text("slots_pfail", 0), text("slots_fail", 0),
		text("known_nodes", len(masters)), text("size", len(l.Holders)), text("current_epoch", epoch), text("my_epoch", epoch),
		text("stats_messages_sent", 0), text("stats_messages_received", 0),
	} {
		fmt.Fprintf(&out, "cluster_%s:%s\r\n", f.name, f.value)
	}
	return s.proto.AppendText(nil, out.String())
}

func clusterMyID(s *session, _ *request) []byte { return resp.AppendBulk(nil, nodeID(s.layout().Addr)) }

func clusterMyShardID(s *session, _ *request) []byte {
	return resp.AppendBulk(nil, nodeID("shard "+s.layout().Addr))
}

// aboutNode gives the same reply for every node's id.
func aboutNode(reply []byte) func(*session, *request) []byte {
	return func(s *session, r *request) []byte {
		if slices.ContainsFunc(knownMasters(s.layout()), func(m master) bool { return m.id == string(r.args[2]) }) {
			return reply
		}
		return resp.Error(fmt.Sprintf("ERR Unknown node %s", clip(r.args[2], 128)))
	}
}
