package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tiercache/cluster"
)

// The other nodes, as they see themselves.

// peerPatience is short, since the page waits for it.
const peerPatience = time.Second

var errStarting = errors.New("starting")

type memberStatus struct {
	Addr    string `json:"addr"`
	Self    bool   `json:"self"`
	Lagging bool   `json:"lagging"`
	// Silent says that it did not answer just now.
	Silent bool `json:"silent"`
	// Mute says that it answered with no Summary: it is starting, has no admin port, or is the first release.
	Mute    bool     `json:"mute"`
	Summary *summary `json:"summary,omitzero"`
}

// summary passes between nodes. Its diagnosis leaves out what other nodes say of themselves.
type summary struct {
	Diagnosis  string  `json:"diagnosis"`
	Level      level   `json:"level"`
	Version    string  `json:"version"`
	Listen     string  `json:"listen"`
	Clients    int     `json:"clients"`
	Reads      float64 `json:"reads"`
	FromMemory float64 `json:"from_memory"`
	Failed     float64 `json:"failed"`
	Statements float64 `json:"statements"`
	Bytes      uint64  `json:"bytes"`
}

func (st *status) summary() *summary {
	s := &summary{
		Version: st.Version, Listen: st.Listen, Clients: st.Clients, Bytes: st.L1.Bytes,
		Reads: st.Answers.total(), FromMemory: st.Answers.fromMemory(), Failed: failedRate(st.Failures),
	}
	for _, d := range st.Databases {
		s.Statements += d.Statements
	}
	s.Diagnosis, s.Level = diagnose(st)
	return s
}

func (s *Server) serveSummary(context.Context, []byte) ([]byte, error) {
	if !s.started.Load() {
		return nil, errStarting
	}
	st := s.ownStatus()
	for i := range st.Hottest {
		st.Hottest[i].Key = "which its own page names" // the asker's page may want no password
	}
	return json.Marshal(st.summary())
}

// askMembers has each other node's summary, by its address.
func (s *Server) askMembers(ctx context.Context) map[string]memberStatus {
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	others := slices.DeleteFunc(s.tiers.Peers.Members(), func(m cluster.Member) bool { return m.Self || m.Lagging })
	said := make(map[string]memberStatus, len(others))
	for i, answer := range s.tiers.Peers.AskEach(ctx, cluster.Status, others, nil) {
		_, refused := errors.AsType[cluster.RemoteError](answer.Err)
		m := memberStatus{Silent: answer.Err != nil && !refused, Mute: refused}
		if json.Unmarshal(answer.Reply, &m.Summary) != nil {
			m.Summary = nil
		}
		said[others[i].Addr] = m
	}
	return said
}

// hear adds what the members have said. One that has left since is no longer among them, and so is not silent.
func (st *status) hear(said map[string]memberStatus) {
	own := st.summary()
	for i := range st.Members {
		m := &st.Members[i]
		if heard := said[m.Addr]; !m.Self {
			m.Silent, m.Mute, m.Summary = heard.Silent, heard.Mute, heard.Summary
		} else {
			m.Summary = own
		}
	}
}

func unknownNodes(st *status) string {
	if m := find(st.Members, func(m memberStatus) bool { return m.Mute }); m.Mute {
		return fmt.Sprintf("that leaves out node %s, which gives no figures", m.Addr)
	}
	return ""
}

func peerAt(wanted level) func(*status) string {
	return func(st *status) string {
		m := find(st.Members, func(m memberStatus) bool { return !m.Self && m.Summary != nil && m.Summary.Level == wanted })
		if m.Summary == nil {
			return ""
		}
		return fmt.Sprintf("node %s says: %s", m.Addr, strings.TrimSuffix(m.Summary.Diagnosis, "."))
	}
}

func laggingNode(st *status) string {
	if m := find(st.Members, func(m memberStatus) bool { return m.Lagging }); m.Lagging {
		return fmt.Sprintf("node %s is lagging: writes no longer wait for it, and other nodes take over its keys", m.Addr)
	}
	if m := find(st.Members, func(m memberStatus) bool { return m.Silent }); m.Silent {
		return fmt.Sprintf("node %s has not answered within a second", m.Addr)
	}
	if st.OutOfStep {
		return "this node is lagging: its reads are held back until the other nodes have taken it on"
	}
	return ""
}

func missingNodes(st *status) string {
	if st.MissingMembers == 0 {
		return ""
	}
	sentence := fmt.Sprintf("the cluster has lost %d of its %d nodes", st.MissingMembers, st.MissingMembers+len(st.Members))
	if len(st.Lost) > 0 {
		sentence += " (" + strings.Join(st.Lost, ", ") + ")"
	}
	if len(st.Loaders) > 0 {
		sentence += ", whose share of the databases' budgets stays unused for ten minutes"
	}
	return sentence
}
