package conf

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const (
	required = "is required"
	positive = "must be more than 0"
)

// complete fills in the fields that follow from others, and checks the whole.
func (c *Config) complete(f *faults) {
	if c.Upstream != nil {
		c.completeUpstream(f)
	}
	c.checkUsers(f)
	c.completeListeners(f)
	if c.ClusterMode != nil {
		c.completeClusterMode(f)
	}
	c.completeL1(f)
	if c.Cluster != nil {
		c.completeCluster(f)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Databases)) {
		c.completeDatabase(f, name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Loaders)) {
		c.completeLoader(f, name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Computed)) {
		c.completeComputed(f, name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Regions)) {
		c.completeRegion(f, name)
	}
	for i, spread := range c.SpreadTTL {
		f.require(spread.Keys != "", index("spread_ttl", i)+".keys", required)
	}
	f.require(c.Limits.MaxClients > 0, "limits.max_clients", positive)
	f.require(c.Limits.MaxRequest >= 1<<10, "limits.max_request", "must be at least 1KB; a number with no unit is bytes")
	f.oneOf("log.format", c.Log.Format, "text", "json")
	f.oneOf("log.level", c.Log.Level, "debug", "info", "warn", "error")
}

func (c *Config) completeListeners(f *faults) {
	f.noneEmpty("password", c.Password)
	port := c.clientAddress(f, "listen", c.Listen)
	if c.Admin != "" {
		f.address("admin", c.Admin)
		f.require(c.Admin != c.Listen || port == 0, "admin", "is the same address as listen")
	}
	if t := c.TLS; t != nil {
		t.Cert, t.Key = c.resolve(t.Cert), c.resolve(t.Key)
		if _, err := t.Config(); err != nil {
			f.add("tls", "%w", err)
		}
	}
}

// clientAddress checks an address that Redis clients connect to.
func (c *Config) clientAddress(f *faults, path, addr string) (port int) {
	host, port, ok := f.address(path, addr)
	guarded := len(c.Password) > 0 || len(c.Users) > 0 || c.Upstream != nil && c.Upstream.Password != ""
	f.require(!ok || IsLoopback(host) || guarded || c.AllowAnonymous, path,
		"reaches beyond this machine with no password; set password, or allow_anonymous: true if the network is trusted")
	return port
}

// IsLoopback reports whether host, a name or an address, can only be this machine.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (c *Config) completeL1(f *faults) {
	l1 := &c.L1
	if c.Upstream != nil && !c.Upstream.Tracking && !c.has("l1.max_age") {
		l1.MaxAge = untrackedMaxAge
	}
	f.require(l1.Memory > 0 || c.Upstream != nil, "l1.memory", "cannot be 0 with no upstream: the node would have nowhere to keep a value")
	f.require(l1.Memory == 0 || l1.Memory >= 16<<10, "l1.memory", "must be 0 or at least 16KB; a number with no unit is bytes")
	f.require(l1.MaxAge > 0, "l1.max_age", positive)
	f.require(!slices.Contains(l1.Prefixes, ""), "l1.prefixes", "has an empty prefix")
	f.require(!slices.Contains(l1.Exclude, ""), "l1.exclude", "has an empty glob")
	for i, prefix := range l1.Prefixes {
		f.require(!strings.HasSuffix(prefix, "*"), index("l1.prefixes", i), "is a prefix, not a glob; remove the *")
	}
}

func (c *Config) completeCluster(f *faults) {
	cl := c.Cluster
	f.require(c.Upstream != nil, "cluster", "needs an upstream: nodes share their values through Redis")
	f.require(len(cl.Secret) > 0, "cluster.secret", "is required: it authenticates and encrypts the traffic between nodes")
	f.noneEmpty("cluster.secret", cl.Secret)
	_, port, ok := f.address("cluster.listen", cl.Listen)
	f.require(!ok || port > 0 && port < 65535, "cluster.listen", "want a port from 1 to 65534, since the next one up is used too")
	if cl.Advertise == "" {
		cl.Advertise = cl.Listen
	} else {
		f.remoteAddress("cluster.advertise", cl.Advertise)
	}
	f.remoteAddresses("cluster.join", cl.Join)
}

func (f *faults) noneEmpty(path string, secrets Secrets) {
	f.require(!slices.Contains(secrets, ""), path, "is empty")
}

func (f *faults) oneOf(path, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		f.add(path, "unknown value; %s", suggest(value, choices))
	}
}

// address checks an address to listen on, where no host is every interface and port 0 any port.
func (f *faults) address(path, addr string) (host string, port int, ok bool) {
	host, port, ok = splitAddress(addr)
	f.require(ok, path, "want host:port, with an IPv6 host in [brackets]")
	return host, port, ok
}

func splitAddress(addr string) (host string, port int, ok bool) {
	host, portText, splitErr := net.SplitHostPort(addr)
	n, portErr := strconv.ParseUint(portText, 10, 16)
	return host, int(n), splitErr == nil && portErr == nil && !strings.ContainsAny(host, "/@, \t")
}

func (f *faults) remoteAddress(path, addr string) {
	host, port, ok := f.address(path, addr)
	f.require(!ok || host != "" && port > 0, path, "needs both a host and a port")
}

func (f *faults) remoteAddresses(path string, addrs []string) {
	for i, addr := range addrs {
		f.remoteAddress(index(path, i), addr)
	}
}
