package peers

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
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

// traitShape is the name under which nodes tell each other their upstream.Shape.
const traitShape = "redis shards"

type verdict int

const (
	unproven verdict = iota
	sameRedis
	otherRedis
)

type redisProofs struct {
	asked atomic.Bool // for its history, at least once

	mu     sync.RWMutex
	own    history
	byNode map[string]*proof // members and outsiders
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

// RelatedRedis reports a node whose Redis is this node's, or was until a failover.
func (v *Vetter) RelatedRedis(node string) bool {
	ps := &v.proofs
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	p := ps.byNode[node]
	return p != nil && (p.wasSame || ps.own.related(p.history))
}

// sharesRedis gives a member the benefit of the doubt only while nothing can be proved.
func (v *Vetter) sharesRedis(node string) bool {
	found := unproven
	v.proofs.mu.RLock()
	if p := v.proofs.byNode[node]; p != nil {
		found = p.verdict
	}
	v.proofs.mu.RUnlock()
	return found == sameRedis || found == unproven && v.redis.AnyMaster().Link(0).Down()
}

// compareHistories takes in who the other nodes are, and what the members say of their Redis.
func (v *Vetter) compareHistories() {
	ps := &v.proofs
	ps.mu.Lock()
	defer ps.mu.Unlock()
	var (
		nodes  []string
		shapes []upstream.Shape
	)
	for _, m := range v.cluster.Members() {
		if m.Self {
			continue
		}
		nodes, shapes = append(nodes, m.Name), append(shapes, upstream.Shape(m.Traits[traitShape]))
		if ps.byNode[m.Name] == nil {
			ps.byNode[m.Name] = new(proof)
		}
		p, theirs := ps.byNode[m.Name], historyOf(m.Traits)
		if !p.history.equal(theirs) {
			p.probeSoon()
		}
		if p.history = theirs; ps.own.same(theirs) {
			p.record(sameRedis)
		}
	}
	v.redis.HearShapes(shapes)
	for _, node := range v.cluster.Outsiders() {
		if nodes = append(nodes, node); ps.byNode[node] == nil {
			ps.byNode[node] = new(proof)
		}
	}
	maps.DeleteFunc(ps.byNode, func(node string, _ *proof) bool { return !slices.Contains(nodes, node) })
}

// followRedis keeps this node's history current, and probes the nodes whose history does not match it.
func (v *Vetter) followRedis(ctx context.Context, probes *sync.WaitGroup) {
	var (
		historyDue    time.Time
		wasUp         bool
		oldGeneration uint64
		oldShape      upstream.Shape
	)
	for {
		news, redisChanged := v.news.Next(), v.redis.Changed.Next()
		if shape := v.redis.Shape(); shape != oldShape {
			oldShape = shape
			v.publishTraits()
		}
		up, generation := v.redis.AllUp(), v.redis.Generation()
		if up && !wasUp || generation != oldGeneration || !time.Now().Before(historyDue) {
			historyDue = time.Now().Add(v.readHistory())
			v.compareHistories() // an outsider's going is not announced
			if !v.proofs.asked.Swap(true) {
				v.answered()
			}
		}
		wasUp, oldGeneration = up, generation
		wait := min(v.startProbes(ctx, probes), time.Until(historyDue))
		select {
		case <-news:
		case <-redisChanged:
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// startProbes starts those that are due, and returns the time until the next.
func (v *Vetter) startProbes(ctx context.Context, probes *sync.WaitGroup) (next time.Duration) {
	next = forever
	if v.redis.AnyMaster().Link(0).Down() {
		return next
	}
	ps, outsiders := &v.proofs, v.cluster.Outsiders()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for node, p := range ps.byNode {
		switch wait := time.Until(p.due); {
		case p.probing || ps.own.same(p.history) && !slices.Contains(outsiders, node):
		case wait > 0:
			next = min(next, wait)
		default:
			p.probing = true
			probes.Go(func() { v.vet(ctx, node, p) })
		}
	}
	return next
}

func (v *Vetter) vet(ctx context.Context, node string, p *proof) {
	defer v.news.Notify()
	found, theirs := v.probe(ctx, node)
	ps := &v.proofs
	ps.mu.Lock()
	if found != unproven {
		p.history = theirs
	}
	p.record(found)
	p.probing, p.due = false, time.Now().Add(slowProbePause)
	if p.probes++; p.probes < quickProbes && found != sameRedis {
		p.due = time.Now().Add(quickProbePause)
	}
	part := p.mustPart(ps.own)
	ps.mu.Unlock()
	if part {
		v.cluster.Part(node, "its Redis is not this node's; give each deployment a cluster.name of its own")
	} else if found == sameRedis {
		v.cluster.Rejoin(node)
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
func (v *Vetter) probe(ctx context.Context, node string) (verdict, history) {
	question := probeQuestion{Nonce: noncePrefix + rand.Text(), History: v.proofs.history()}
	link := v.redis.Link(local.KeyOf(0, question.Nonce))
	if _, err := upstream.Do(link.Writes(), "SET", question.Nonce, "1", "PX", strconv.FormatInt(nonceLife.Milliseconds(), 10)); err != nil {
		question.Nonce = ""
	}
	encoded, _ := json.Marshal(question) // plain data
	var answer probeAnswer
	if reply, err := v.cluster.Probe(ctx, node, encoded); err != nil || json.Unmarshal(reply, &answer) != nil {
		answer = probeAnswer{}
	}
	switch stillHere := v.takeNonce(question.Nonce) == sameRedis; {
	case answer.Verdict == sameRedis, answer.Verdict == otherRedis && stillHere:
		return answer.Verdict, answer.History
	default:
		return unproven, history{}
	}
}

func (v *Vetter) answerProbe(from string, encoded []byte) []byte {
	var question probeQuestion
	if json.Unmarshal(encoded, &question) != nil {
		return nil
	}
	answer := probeAnswer{Verdict: sameRedis, History: v.proofs.history()}
	if !answer.History.same(question.History) {
		answer.Verdict = v.takeNonce(question.Nonce)
	}
	if answer.Verdict == sameRedis {
		v.proofs.mu.Lock()
		if p := v.proofs.byNode[from]; p != nil {
			p.record(sameRedis)
		}
		v.proofs.mu.Unlock()
		v.cluster.Rejoin(from)
	}
	reply, _ := json.Marshal(answer) // plain data
	return reply
}

// takeNonce deletes a nonce, and says whether this node's Redis had it.
func (v *Vetter) takeNonce(nonce string) verdict {
	link := v.redis.Link(local.KeyOf(0, nonce))
	if !strings.HasPrefix(nonce, noncePrefix) || link.Down() {
		return unproven
	}
	switch reply, err := upstream.Do(link.Writes(), "DEL", nonce); {
	case err != nil:
		return unproven
	case reply.String() == "0":
		return otherRedis
	default:
		return sameRedis
	}
}
