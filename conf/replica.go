package conf

const replicaPath = "upstream.replica"

// Replica is upstream.replica as an upstream of its own, or nil. What its URL does not say is the upstream's.
func (c *Config) Replica() *Upstream { return c.parseReplica(&faults{cfg: c}) }

func (c *Config) parseReplica(f *faults) *Upstream {
	u := c.Upstream
	if u == nil || u.Replica == "" {
		return nil
	}
	replica := &Upstream{URL: u.Replica, Timeout: u.Timeout, DeadAfter: u.DeadAfter, Tracking: u.Tracking}
	said := c.parseRedisURL(f, replicaPath, replica)
	if said == nil {
		return replica
	}
	f.require(u.Cluster == nil, replicaPath, "cannot be used with upstream.cluster, whose keys no one replica holds")
	f.require(replica.Addr != u.Addr, replicaPath, "names the same server as upstream.url")
	f.require(said.db == "" || replica.DB == u.DB, replicaPath, "names another database than the upstream's; leave the number out")

	if replica.Username, replica.Password = said.user, Secret(said.password); said.password == "" {
		f.require(said.user == "" || said.user == u.Username, replicaPath, "has a user of its own, and no password")
		replica.Username, replica.Password = u.Username, u.Password
	}
	if u.TLS != nil && said.tls != "false" && replica.Network != "unix" {
		if replica.TLS = new(ClientTLS); !said.hasTLSOptions() {
			*replica.TLS = *u.TLS
			return replica
		}
	}
	said.applyTLS(replica)
	f.require(replica.TLS == nil || replica.Network != "unix", replicaPath, "cannot use TLS on a unix socket")
	c.completeClientTLS(f, replicaPath, replica.TLS)
	return replica
}

// bareReplica is the replica's address, and whether it has TLS. A reload applies the rest.
func (c *Config) bareReplica() Secret {
	replica := c.Replica()
	if replica == nil {
		return ""
	}
	return Secret(replica.Network + " " + replica.Addr + map[bool]string{true: " tls"}[replica.TLS != nil])
}
