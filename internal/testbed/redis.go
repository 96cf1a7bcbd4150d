package testbed

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Redis is one Redis server. It saves nothing unless told to, so it restarts empty.
type Redis struct {
	*Process
	Endpoint
	Port int
}

// StartRedis runs redis-server, or the program that TIERCACHE_TEST_REDIS names.
func StartRedis(t TB, opts ...Option) *Redis {
	t.Helper()
	return startRedis(t, dataSettings, nil, opts)
}

const dataSettings = `save ""
enable-debug-command yes
repl-diskless-sync-delay 0
`

func startRedis(t TB, settings string, mode []string, opts []Option) *Redis {
	t.Helper()
	o := collect(opts)
	r := &Redis{Port: FreePorts(t, 1)}
	r.Endpoint = At(t, loopback(r.Port), opts...)
	settings += "bind 127.0.0.1\n"
	if o.certs == nil {
		settings += fmt.Sprintf("port %d\n", r.Port)
	} else {
		settings += fmt.Sprintf("port 0\ntls-port %d\ntls-ca-cert-file %q\ntls-cert-file %q\ntls-key-file %q\n", r.Port, o.certs.CA, o.certs.Cert, o.certs.Key) +
			"tls-auth-clients optional\ntls-replication yes\ntls-cluster yes\n"
	}
	if o.password != "" {
		settings += fmt.Sprintf("requirepass %q\nmasterauth %[1]q\n", o.password)
	}
	dir := scratchDir(t, "redis")
	file := filepath.Join(dir, "redis.conf")
	writeFile(t, file, settings)
	binary := program(t, cmp.Or(o.binary, os.Getenv("TIERCACHE_TEST_REDIS"), "redis-server"))
	r.Process = start(t, launch{
		name: "redis " + r.Addr, dir: dir, argv: append([]string{binary, file}, mode...), options: o,
		ready: func() error {
			reply, err := r.Try("PING")
			if err == nil && reply.Code() == "LOADING" {
				return errorReply(reply.String())
			}
			return err
		},
	})
	return r
}

// URL is the server's redis:// or rediss:// URL, with its password.
func (r *Redis) URL() string {
	u := url.URL{Scheme: "redis", Host: r.Addr}
	if r.Certs != nil {
		u.Scheme = "rediss"
	}
	if r.Password != "" {
		u.User = url.UserPassword("", r.Password)
	}
	return u.String()
}

// Calls is how many times the server has run command, scripts' calls included.
func (r *Redis) Calls(command string) int {
	r.Process.t.Helper()
	var calls int
	_, _ = fmt.Sscanf(r.InfoSection("commandstats")["cmdstat_"+strings.ToLower(command)], "calls=%d", &calls) // no line, no calls
	return calls
}

// IsMaster reports whether the server is running as a master.
func (r *Redis) IsMaster() bool {
	r.Process.t.Helper()
	return r.Running() && r.InfoSection("replication")["role"] == "master"
}

// StartReplica runs a replica of master, and waits until it has caught up.
func StartReplica(t TB, master *Redis, opts ...Option) *Redis {
	t.Helper()
	r := startRedis(t, dataSettings+fmt.Sprintf("replicaof 127.0.0.1 %d\n", master.Port), nil, opts)
	r.awaitSync()
	return r
}

func (r *Redis) awaitSync() {
	r.Process.t.Helper()
	Eventually(r.Process.t, r.name+" follows its master", func() bool {
		return r.InfoSection("replication")["master_link_status"] == "up"
	})
}

func (r *Redis) must(args ...string) string {
	r.Process.t.Helper()
	reply, err := r.Try(args...)
	check(r.Process.t, replyError(reply, err))
	return reply.String()
}

// Sentinel is a master and one replica under one Sentinel, which fails over
// about a second after the master dies.
type Sentinel struct {
	// Name is the master's name, for upstream.sentinel.master.
	Name string
	// Master and Replica are the roles at the start.
	Master, Replica *Redis
	// Watcher is the Sentinel process. It asks for no password.
	Watcher *Redis
}

// StartSentinel starts the three servers, and waits until a failover is possible.
func StartSentinel(t TB, opts ...Option) *Sentinel {
	t.Helper()
	s := &Sentinel{Name: "main", Master: StartRedis(t, opts...)}
	s.Replica = StartReplica(t, s.Master, opts...)
	settings := fmt.Sprintf(`sentinel monitor %[1]s 127.0.0.1 %[2]d 1
sentinel down-after-milliseconds %[1]s 1000
sentinel failover-timeout %[1]s 3000
`, s.Name, s.Master.Port)
	o := collect(opts)
	if o.password != "" {
		settings += fmt.Sprintf("sentinel auth-pass %s %q\n", s.Name, o.password)
	}
	s.Watcher = startRedis(t, settings, []string{"--sentinel"}, []Option{Binary(o.binary), TLS(o.certs)})
	Eventually(t, "Sentinel knows the replica", func() bool {
		replicas := s.Watcher.Do("SENTINEL", "REPLICAS", s.Name).Elements()
		return len(replicas) == 1 && replicas[0].Field("flags").String() == "slave" &&
			replicas[0].Field("master-link-status").String() == "ok"
	})
	return s
}

// Addrs is the list for upstream.sentinel.addrs.
func (s *Sentinel) Addrs() []string { return []string{s.Watcher.Addr} }

// Current is the server that Sentinel now names as the master.
func (s *Sentinel) Current() *Redis {
	addr := s.Watcher.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.Name).Elements()
	if len(addr) == 2 && addr[1].String() == strconv.Itoa(s.Replica.Port) {
		return s.Replica
	}
	return s.Master
}

// Failover has Sentinel promote the other server, and returns it once it is named master.
func (s *Sentinel) Failover() *Redis {
	t := s.Watcher.Process.t
	t.Helper()
	old := s.Current()
	Eventually(t, "Sentinel starts a failover", func() bool { return !s.Watcher.Do("SENTINEL", "FAILOVER", s.Name).IsError() })
	Eventually(t, "Sentinel names the new master", func() bool { return s.Current() != old })
	return s.Current()
}
