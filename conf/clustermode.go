package conf

import "net/netip"

func (c *Config) completeClusterMode(f *faults) {
	const listen, announce = "cluster_mode.listen", "cluster_mode.announce"
	m := c.ClusterMode
	if m.Listen == "" {
		f.add(listen, required)
		return
	}
	c.clientAddress(f, listen, m.Listen)
	host, port, ok := splitAddress(m.Listen)
	if !ok {
		return
	}
	f.require(port > 0, listen, "needs a port other than 0, since clients are told it")
	for _, other := range c.otherListeners() {
		if otherHost, otherPort, ok := splitAddress(other.addr); ok && port > 0 && port == otherPort+other.offset &&
			(host == otherHost || isWildcard(host) || isWildcard(otherHost)) {
			f.add(listen, "is the same address as %s", other.name)
		}
	}
	if m.Announce == "" {
		m.Announce = m.Listen
		f.require(!isWildcard(host), announce, "is required when listen is every interface: give the address at which clients reach this node")
		return
	}
	f.remoteAddress(announce, m.Announce)
	host, _, _ = splitAddress(m.Announce)
	f.require(host == "" || !isWildcard(host), announce, "is no address that a client can dial: give the one at which clients reach this node")
}

// listener is a port that the node opens, offset above that of addr.
type listener struct {
	name, addr string
	offset     int
}

func (c *Config) otherListeners() []listener {
	all := []listener{{"listen", c.Listen, 0}, {"admin", c.Admin, 0}}
	if c.Cluster != nil {
		all = append(all, listener{"cluster.listen", c.Cluster.Listen, 0}, listener{"the next port up from cluster.listen, which nodes use too", c.Cluster.Listen, 1})
	}
	return all
}

func isWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "" || err == nil && ip.IsUnspecified()
}
