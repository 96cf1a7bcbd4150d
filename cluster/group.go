package cluster

import (
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Vetter judges how far other nodes are like this one. Without one, all are.
type Vetter struct {
	// Shares reports whether a member is known to have the same source of that name as this node. It must be quick.
	Shares func(node, source string) bool
	// OnProbe answers [Cluster.Probe]. It runs on its own goroutine.
	OnProbe func(from string, question []byte) (answer []byte)
}

// SetVetter must be called before Start.
func (c *Cluster) SetVetter(v Vetter) { c.vetter = v }

// Group is the members that can do work for each other, since they read from one source. This node is always among them.
type Group struct {
	c      *Cluster
	source string
}

// Sharing is the group of a source. With no name, it is every member.
func (c *Cluster) Sharing(source string) Group { return Group{c, source} }

// Includes reports whether a member is in the group.
func (g Group) Includes(node string) bool {
	shares := g.c.vetter.Shares
	return node == g.c.name || g.source == "" || shares == nil || shares(node, g.source)
}

// Members is [Cluster.Members] within the group.
func (g Group) Members() []Member {
	return slices.DeleteFunc(g.c.Members(), func(m Member) bool { return !g.Includes(m.Name) })
}

// Owner returns the member that rendezvous hashing picks for key, among those that are neither lagging nor passed over.
func (g Group) Owner(key string, passOver ...string) (node string, self bool) {
	if p := g.owner(key, passOver); p != nil {
		return p.name, false
	}
	return g.c.name, true
}

// Heir is the Owner that key would have without this node, or empty if there is none.
func (g Group) Heir(key string, passOver ...string) (node string) {
	if p := g.bestPeer(g.c.view.Load(), xxhash.Sum64String(key), 0, passOver); p != nil {
		return p.name
	}
	return ""
}
