package cluster

import (
	"encoding/json"
	"maps"
	"slices"

	"tiercache/internal/change"
)

// Traits are what a node says about itself, so that the others need not assume that it is like them.
type Traits map[string]string

// traitSet is a node's traits as of one change. They travel on several connections, so the highest version counts.
type traitSet struct {
	Version uint64 `json:"version"`
	Values  Traits `json:"values"`
}

// SetTraits tells every member of this node's traits, which must not change afterwards.
// Those set before Start reach each member with the first hello.
func (c *Cluster) SetTraits(traits Traits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if maps.Equal(traits, c.traits.Values) {
		return
	}
	c.traits = traitSet{c.traits.Version + 1, traits}
	c.publish()
	for _, p := range c.peers {
		change.Poke(p.traitsChanged)
	}
}

// TraitsOf is nil for a node that is no member, or has sent none. It takes no lock.
func (c *Cluster) TraitsOf(node string) Traits {
	all := c.view.Load().all
	if i := slices.IndexFunc(all, func(m Member) bool { return m.Name == node }); i >= 0 {
		return all[i].Traits
	}
	return nil
}

// sendTraits tells p of each change, until the session ends.
func (c *Cluster) sendTraits(p *peer, s *session) {
	for {
		select {
		case <-p.traitsChanged:
		case <-s.calls.ctx.Done():
			return
		}
		encoded, _ := json.Marshal(c.view.Load().traits) // plain data
		// If it is lost, so is the session, and the next one's hello has them.
		_ = s.calls.send(s.calls.ctx, frame{kind: kindTraits, payload: encoded})
	}
}

func (c *Cluster) hearTraits(p *peer, encoded []byte) {
	var h hello
	if json.Unmarshal(encoded, &h.Traits) == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.learn(p, h)
	}
}

// learn takes in what p says about itself.
func (c *Cluster) learn(p *peer, h hello) {
	if h.Timeout <= p.timeout && h.Traits.Version <= p.traits.Version {
		return
	}
	p.timeout = max(p.timeout, h.Timeout)
	if h.Traits.Version > p.traits.Version {
		p.traits = h.Traits
	}
	c.publish()
}
