package tiers

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Whether each other node stands before this node's Redis. Addresses prove nothing.
// A common replication ID proves that it does, and costs no write. Failing that, one
// node writes a nonce, and each of the two deletes it:
//
//	the other deleted it:        the same Redis
//	only the writer deleted it:  the other's took the DEL, so it is a master, and lacked the key: it differs
//	anything else:               an outage, a restart, a flush or a replica, which proves nothing

const (
	vetPause = 50 * time.Millisecond

	// A node is probed a few times in quick succession whenever there is news, and then seldom.
	quickProbes     = 10
	quickProbePause = 200 * time.Millisecond
	slowProbePause  = 3 * time.Second

	noncePrefix = "tiercache:nonce:"
	nonceLife   = 10 * time.Second

	// How long the proof must keep coming before nodes part. In a failover the
	// old master can take writes for a while, until every node has turned to the new one.
	strangerGrace = 400 * time.Millisecond
	failoverGrace = 30 * time.Second
)

type verdict int

const (
	unproven verdict = iota
	sameRedis
	otherRedis
)

type redisProofs struct {
	mu     sync.RWMutex
	own    history
	byNode map[string]*proof // members and outsiders

	// vetPeers's own.
	historyDue time.Time
	wasUp      bool
	generation uint64
}

// proof is what is known of one node's Redis.
type proof struct {
	history history
	verdict verdict // the latest that was not unproven, so it outlasts an outage
	wasSame bool
	// differsSince is the start of the present run of proofs that it differs.
	differsSince time.Time

	due     time.Time
	probes  int
	probing bool
}

func (p *proof) probeSoon() { p.due, p.probes = time.Time{}, 0 }

func (p *proof) record(v verdict) {
	if v != otherRedis {
		p.differsSince = time.Time{}
	} else if p.differsSince.IsZero() {
		p.differsSince = time.Now()
	}
	if v != unproven {
		p.verdict, p.wasSame = v, p.wasSame || v == sameRedis
	}
}

// mustPart reports a Redis that has differed for longer than a failover could explain.
func (p *proof) mustPart(own history) bool {
	grace := strangerGrace
	// Histories alone would not do: a master changes its ID when its first replica comes, and a node reads that later.
	if p.wasSame || own.related(p.history) {
		grace = failoverGrace
	}
	return !p.differsSince.IsZero() && time.Since(p.differsSince) >= grace
}

func (ps *redisProofs) history() history {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	return ps.own
}

// related reports a node whose Redis is this node's, or was until a failover.
func (ps *redisProofs) related(node string) bool {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	p := ps.byNode[node]
	return p != nil && (p.wasSame || ps.own.related(p.history))
}

// sharesRedis gives a member the benefit of the doubt only while nothing can be proved.
func (t *Tiers) sharesRedis(node string) bool {
	v := unproven
	t.proofs.mu.RLock()
	if p := t.proofs.byNode[node]; p != nil {
		v = p.verdict
	}
	t.proofs.mu.RUnlock()
	return v == sameRedis || v == unproven && t.Redis.AnyMaster().Link(0).Down()
}

// compareHistories takes in who the other nodes are, and what the members say of their Redis.
func (t *Tiers) compareHistories() {
	ps := &t.proofs
	ps.mu.Lock()
	defer ps.mu.Unlock()
	var nodes []string
	for _, m := range t.Peers.Members() {
		if m.Self {
			continue
		}
		nodes = append(nodes, m.Name)
		if ps.byNode[m.Name] == nil {
			ps.byNode[m.Name] = new(proof)
		}
		p, told := ps.byNode[m.Name], historyOf(m.Traits)
		if !p.history.equal(told) {
			p.probeSoon()
		}
		if p.history = told; ps.own.same(told) {
			p.record(sameRedis)
		}
	}
	for _, node := range t.Peers.Outsiders() {
		if nodes = append(nodes, node); ps.byNode[node] == nil {
			ps.byNode[node] = new(proof)
		}
	}
	maps.DeleteFunc(ps.byNode, func(node string, _ *proof) bool { return !slices.Contains(nodes, node) })
}

// vetPeers keeps this node's history current, and probes the nodes that it does not vouch for.
func (t *Tiers) vetPeers() {
	ps := &t.proofs
	up, generation := t.RedisUp(), t.Redis.Generation()
	if up && !ps.wasUp || generation != ps.generation || !time.Now().Before(ps.historyDue) {
		ps.historyDue = time.Now().Add(t.readHistory())
		t.compareHistories() // an outsider's going is not announced
	}
	ps.wasUp, ps.generation = up, generation
	if t.Redis.AnyMaster().Link(0).Down() {
		return
	}
	outsiders := t.Peers.Outsiders()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for node, p := range ps.byNode {
		if p.probing || time.Now().Before(p.due) || ps.own.same(p.history) && !slices.Contains(outsiders, node) {
			continue
		}
		p.probing = true
		t.background.Go(func() { t.vet(node, p) })
	}
}

func (t *Tiers) vet(node string, p *proof) {
	v, told := t.probe(node)
	ps := &t.proofs
	ps.mu.Lock()
	if v != unproven {
		p.history = told
	}
	p.record(v)
	p.probing, p.due = false, time.Now().Add(slowProbePause)
	if p.probes++; p.probes < quickProbes && v != sameRedis {
		p.due = time.Now().Add(quickProbePause)
	}
	part := p.mustPart(ps.own)
	ps.mu.Unlock()
	if part {
		t.Peers.Part(node, "its Redis is not this node's; give each deployment a cluster.name of its own")
	} else if v == sameRedis {
		t.Peers.Rejoin(node)
	}
}

type probeQuestion struct {
	Nonce   string  `json:"nonce"` // empty if Redis would not take one
	History history `json:"history"`
}

type probeAnswer struct {
	// Verdict is otherRedis if the nonce was not there, which the asker must still confirm.
	Verdict verdict `json:"verdict"`
	History history `json:"history"`
}

// probe returns the other node's history with its verdict.
func (t *Tiers) probe(node string) (verdict, history) {
	question := probeQuestion{Nonce: noncePrefix + rand.Text(), History: t.proofs.history()}
	link := t.link(local.KeyOf(0, question.Nonce))
	if _, err := upstream.Do(link, "SET", question.Nonce, "1", "PX", strconv.FormatInt(nonceLife.Milliseconds(), 10)); err != nil {
		question.Nonce = ""
	}
	encoded, _ := json.Marshal(question) // plain data
	var answer probeAnswer
	if reply, err := t.Peers.Probe(t.ctx, node, encoded); err != nil || json.Unmarshal(reply, &answer) != nil {
		answer = probeAnswer{}
	}
	switch stillHere := t.takeNonce(question.Nonce) == sameRedis; {
	case answer.Verdict == sameRedis, answer.Verdict == otherRedis && stillHere:
		return answer.Verdict, answer.History
	default:
		return unproven, history{}
	}
}

func (t *Tiers) answerProbe(from string, encoded []byte) []byte {
	var question probeQuestion
	if json.Unmarshal(encoded, &question) != nil {
		return nil
	}
	answer := probeAnswer{Verdict: sameRedis, History: t.proofs.history()}
	if !answer.History.same(question.History) {
		answer.Verdict = t.takeNonce(question.Nonce)
	}
	if answer.Verdict == sameRedis {
		t.proofs.mu.Lock()
		if p := t.proofs.byNode[from]; p != nil {
			p.record(sameRedis)
		}
		t.proofs.mu.Unlock()
		t.Peers.Rejoin(from)
	}
	reply, _ := json.Marshal(answer) // plain data
	return reply
}

// takeNonce deletes a nonce, and says whether this node's Redis had it.
func (t *Tiers) takeNonce(nonce string) verdict {
	link := t.link(local.KeyOf(0, nonce))
	if !strings.HasPrefix(nonce, noncePrefix) || link.Down() {
		return unproven
	}
	switch reply, err := upstream.Do(link, "DEL", nonce); {
	case err != nil:
		return unproven
	case reply.String() == "0":
		return otherRedis
	default:
		return sameRedis
	}
}
