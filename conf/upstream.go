package conf

import (
	"cmp"
	"net"
	"net/url"
	"strings"
)

func (c *Config) completeUpstream(f *faults) {
	u := c.Upstream
	hasURL, hasSentinel, hasCluster := u.URL != "", u.Sentinel != nil, u.Cluster != nil
	switch {
	case hasURL && !hasSentinel && !hasCluster:
		c.splitUpstreamURL(f)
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
}

// splitUpstreamURL fills in the address, the credentials and TLS from the URL.
func (c *Config) splitUpstreamURL(f *faults) {
	const path = "upstream.url"
	const form = "want redis://[user:password@]host[:port], rediss://... or unix:///path, with any / ? # % or space in the password percent-encoded"
	u := c.Upstream
	parsed, err := url.Parse(string(u.URL)) // its error quotes the URL
	if err != nil || parsed.Fragment != "" || parsed.Opaque != "" {
		f.add(path, "%s", form)
		return
	}
	query := parsed.Query()
	databases := query["db"]
	query.Del("db")
	switch {
	case parsed.Scheme == "unix" && parsed.Host+parsed.Path != "":
		u.Network, u.Addr = "unix", c.resolve(parsed.Host+parsed.Path)
		f.require(u.TLS == nil, "upstream.tls", "cannot be used on a unix socket")
	case (parsed.Scheme == "redis" || parsed.Scheme == "rediss") && parsed.Hostname() != "" && strings.Trim(parsed.Path, "/0123456789") == "":
		u.Network, u.Addr = "tcp", net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "6379"))
		f.remoteAddress(path, u.Addr)
		databases = append(databases, strings.Trim(parsed.Path, "/"))
	default:
		f.add(path, "%s", form)
		return
	}
	f.require(strings.Trim(strings.Join(databases, ""), "0") == "", path,
		"cannot name a database number: clients choose theirs with SELECT, and loaders with db")
	f.require(len(query) == 0, path, "takes no ?options; use the fields of upstream")
	if parsed.Scheme == "rediss" && u.TLS == nil {
		u.TLS = new(ClientTLS)
	}

	name := parsed.User.Username()
	password, _ := parsed.User.Password()
	if _, byFlag := c.flags[path]; !byFlag {
		f.require(name == "" || u.Username == "" || name == u.Username, "upstream.username", "differs from the one in upstream.url")
		f.require(password == "" || u.Password == "" || Secret(password) == u.Password, "upstream.password", "differs from the one in upstream.url")
	}
	u.Username, u.Password = cmp.Or(name, u.Username), cmp.Or(Secret(password), u.Password)
}
