package conf

import "cmp"

func (c *Config) completeClusterMode(f *faults) {
	m := c.ClusterMode
	c.clientAddress(f, "cluster_mode.listen", m.Listen)
	m.Announce = cmp.Or(m.Announce, m.Listen)
}
