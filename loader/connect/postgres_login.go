package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"tiercache/conf"
)

// A postgresLogin has a configuration for each host. pgx would give them all the first one's
// password from the passfile, and would wait for a silent one until the caller's time is up.
type postgresLogin struct {
	hosts []*postgresHost
	// suits, unless nil, rejects a host of the wrong kind. With orAny, such a host is the last resort.
	suits   pgconn.ValidateConnectFunc
	orAny   bool
	shuffle bool

	// What ownKeywords have said.
	tls          tlsWishes
	dialer       net.Dialer
	hostAddrs    []string
	fallbackName string
	requirePeer  bool
}

var pathOption = regexp.MustCompile(`search[_-]path=(\S+)`)

func (l *login) forPostgres(a *address, setting *conf.ClientTLS, purpose Purpose, watched bool) error {
	p := &postgresLogin{dialer: net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true}}}
	k, searchPath, err := postgresKeywords(a, setting, &p.tls)
	if err != nil {
		return err
	}
	all, own, err := k.parse(keywords{"sslmode": "disable"}) // which lists each host once
	if err != nil {
		return err
	}
	for _, o := range own {
		if err := p.take(o); err != nil {
			return err
		}
	}
	places := attemptsOf(&all.Config)
	if p.hostAddrs != nil && len(p.hostAddrs) != len(places) {
		return option{name: "hostaddr"}.wants("an address for each host")
	}
	var passwords []string
	l.resolved = fmt.Sprintf("%q %q", all.Database, p.hostAddrs)
	for i, place := range places {
		l.resolved += fmt.Sprintf(" %q %d", place.Host, place.Port)
		config, err := p.configure(k, i, place, setting != nil)
		if err != nil {
			return err
		}
		config.Password = cmp.Or(string(a.password), config.Password)
		if searchPath != "" && purpose == Stream {
			config.RuntimeParams["search_path"] = searchPath
		}
		p.hosts, passwords = append(p.hosts, &postgresHost{config: config}), append(passwords, config.Password)
	}
	l.postgres, l.session = p, Session{User: all.User, Database: all.Database, LocalSearchPath: searchPath != ""}
	if m := pathOption.FindStringSubmatch(all.RuntimeParams["options"]); m != nil {
		l.session.SearchPath = m[1]
	}
	l.session.SearchPath = cmp.Or(searchPath, all.RuntimeParams["search_path"], l.session.SearchPath)
	l.chooseHosts(cmp.Or(k["target_session_attrs"], os.Getenv("PGTARGETSESSIONATTRS")), all.ValidateConnect, purpose, watched)
	l.noteSecrets(&p.tls, passwords...)
	return nil
}

// take honours one of ownKeywords, or refuses it.
func (p *postgresLogin) take(o option) (err error) {
	switch alive := &p.dialer.KeepAliveConfig; o.name {
	case "hostaddr":
		p.hostAddrs = strings.Split(o.value, ",")
	case "load_balance_hosts":
		p.shuffle, err = choose(o, "disable or random", map[string]bool{"disable": false, "false": false, "random": true, "true": true})
	case "fallback_application_name":
		p.fallbackName = o.value
	case "keepalives":
		if alive.Enable, err = o.bool(); !alive.Enable {
			p.dialer.KeepAlive = -1
		}
	case "keepalives_idle":
		alive.Idle, err = o.duration(time.Second)
	case "keepalives_interval":
		alive.Interval, err = o.duration(time.Second)
	case "keepalives_count":
		alive.Count, err = o.count()
	case "tcp_user_timeout":
		var limit time.Duration
		limit, err = o.duration(time.Millisecond)
		p.dialer.Control = userTimeout(limit)
	case "requiressl", "ssl_min_protocol_version", "ssl_max_protocol_version":
		_, err = p.tls.take(o)
	case "requirepeer":
		p.requirePeer = true
	case "gssencmode":
		if o.value != "disable" && o.value != "prefer" {
			err = o.refuse("a node has no GSSAPI, so encrypt with sslmode")
		}
	case "replication":
		if on, notBool := o.bool(); on || notBool != nil {
			err = o.refuse("watch opens its own replication connection")
		}
	case "sslcompression", "gsslib", "gssdelegation": // servers do not compress, and there is no GSSAPI to tune
	case "sslcrl", "sslcrldir":
		err = o.refuse("a node reads no revocation lists")
	case "sslkeylogfile":
		err = o.refuse("a node writes no secrets to files")
	default:
		err = o.refuse("a node logs in with a password or a client certificate")
	}
	return err
}

// attemptsOf lists each host, once for each way to reach it: with TLS and without.
func attemptsOf(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func isSocket(host string) bool { return strings.HasPrefix(host, "/") }

func (p *postgresLogin) configure(k keywords, i int, place *pgconn.FallbackConfig, hasSetting bool) (*pgx.ConnConfig, error) {
	host, lookUp := place.Host, net.DefaultResolver.LookupHost
	if p.hostAddrs != nil && p.hostAddrs[i] != "" {
		addr := p.hostAddrs[i]
		if _, err := netip.ParseAddr(addr); err != nil {
			return nil, option{name: "hostaddr"}.wants("IP addresses")
		}
		if lookUp = func(context.Context, string) ([]string, error) { return []string{addr}, nil }; isSocket(host) {
			host = addr
		}
	}
	switch {
	case isSocket(host) && p.requirePeer:
		return nil, option{name: "requirepeer"}.refuse("a node does not ask who owns a socket")
	case isSocket(host) && hasSetting:
		return nil, errors.New("names a Unix socket, on which Postgres has no TLS; remove the tls setting")
	}
	overrides := keywords{"host": host, "port": fmt.Sprint(place.Port)}
	config, _, err := k.parse(overrides)
	if err == nil && p.tls.mode == tlsRequire && !demandsTLS(&config.Config) { // by requiressl, from outside the URL
		overrides["sslmode"] = tlsRequire.String()
		config, _, err = k.parse(overrides)
	}
	if err != nil {
		return nil, err
	}
	if config.SSLNegotiation == "direct" && !demandsTLS(&config.Config) && !isSocket(host) {
		return nil, option{name: "sslnegotiation"}.wants("an sslmode of require or above")
	}
	for _, attempt := range attemptsOf(&config.Config) {
		if attempt.TLSConfig != nil {
			p.tls.narrow(attempt.TLSConfig)
		}
	}
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], p.fallbackName, "tiercache")
	config.DialFunc = p.dialer.DialContext
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		addrs, err := lookUp(ctx, host)
		if p.shuffle {
			shuffle(addrs)
		}
		return addrs, err
	}
	return config, nil
}

func demandsTLS(config *pgconn.Config) bool {
	return !slices.ContainsFunc(attemptsOf(config), func(a *pgconn.FallbackConfig) bool { return a.TLSConfig == nil })
}

func shuffle[T any](s []T) { rand.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] }) }
