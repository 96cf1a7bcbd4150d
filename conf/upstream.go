package conf

func (c *Config) completeUpstream(f *faults) {
	u := c.Upstream
	hasURL, hasSentinel, hasCluster := u.URL != "", u.Sentinel != nil, u.Cluster != nil
	switch {
	case hasURL && !hasSentinel && !hasCluster:
		c.splitUpstreamURL(f)
		c.inheritDatabase()
	case hasSentinel && !hasURL && !hasCluster:
		f.require(u.Sentinel.Master != "", "upstream.sentinel.master", required)
		f.require(len(u.Sentinel.Addrs) > 0, "upstream.sentinel.addrs", required)
		f.remoteAddresses("upstream.sentinel.addrs", u.Sentinel.Addrs)
	case hasCluster && !hasURL && !hasSentinel:
		f.require(len(u.Cluster.Addrs) > 0, "upstream.cluster.addrs", required)
		f.remoteAddresses("upstream.cluster.addrs", u.Cluster.Addrs)
	default:
		f.add("upstream", "want exactly one of url, sentinel and cluster")
	}

	f.require(u.Timeout > 0, "upstream.timeout", positive)
	if !c.has("upstream.dead_after") {
		u.DeadAfter = max(u.DeadAfter, u.Timeout)
	}
	if u.DeadAfter < u.Timeout {
		f.add("upstream.dead_after", "must be at least upstream.timeout (%v)", u.Timeout)
	}
	c.completeClientTLS(f, "upstream.tls", u.TLS)
	c.parseReplica(f)
}

// inheritDatabase makes the URL's database that of the patterns which name none, since the application's URL has the same.
func (c *Config) inheritDatabase() {
	for name, l := range c.Loaders {
		if !c.has("loaders." + name + ".db") {
			l.DB = c.Upstream.DB
		}
	}
	for name, p := range c.Computed {
		if !c.has("computed." + name + ".db") {
			p.DB = c.Upstream.DB
		}
	}
}
