package conf

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// upstream.url, as hosts and frameworks spell it.

const (
	urlPath = "upstream.url"
	urlForm = "want redis://[user:password@]host[:port][/db], rediss://... or unix:///path, with any / ? # % or space in the password percent-encoded"
)

type transport int

const (
	overTCP transport = iota + 1
	overTLS
	overSocket
)

var redisSchemes = map[string]transport{
	"redis": overTCP, "valkey": overTCP, "tcp": overTCP,
	"rediss": overTLS, "valkeys": overTLS, "tls": overTLS, "redis+ssl": overTLS, "redis+tls": overTLS,
	"unix": overSocket, "redis+unix": overSocket, "valkey+unix": overSocket, "redis+socket": overSocket, "redis-socket": overSocket,
}

// redisURL is what a URL says. It may say one thing twice, but not in two ways.
type redisURL struct {
	faults *faults
	path   string

	db, user, password, family string
	tls, verify, checkName     string // "true", "false", or unsaid
	ca, cert, key              string
}

// splitUpstreamURL fills in the address, the credentials, the database and TLS from the URL.
func (c *Config) splitUpstreamURL(f *faults) {
	u := c.Upstream
	said := c.parseRedisURL(f, urlPath, u)
	if said == nil {
		return
	}
	said.applyTLS(u)
	f.require(u.TLS == nil || u.Network != "unix", "upstream.tls", "cannot be used on a unix socket")
	if _, byFlag := c.flags[urlPath]; !byFlag {
		f.require(said.user == "" || u.Username == "" || said.user == u.Username, "upstream.username", "differs from the one in upstream.url")
		f.require(said.password == "" || u.Password == "" || Secret(said.password) == u.Password, "upstream.password", "differs from the one in upstream.url")
	}
	u.Username, u.Password = cmp.Or(said.user, u.Username), cmp.Or(Secret(said.password), u.Password)
}

// parseRedisURL fills in the address and the database from u.URL, and returns the rest, or nil if it is no URL.
func (c *Config) parseRedisURL(f *faults, path string, u *Upstream) *redisURL {
	said := &redisURL{faults: f, path: path}
	parsed, err := url.Parse(string(u.URL)) // its error quotes the URL
	if err != nil || parsed.Fragment != "" || parsed.Opaque != "" {
		f.add(path, "%s", urlForm)
		return nil
	}
	over, number := redisSchemes[parsed.Scheme], strings.Trim(parsed.Path, "/")
	switch {
	case over == overSocket && parsed.Host+parsed.Path != "":
		u.Network, u.Addr = "unix", c.resolve(parsed.Host+parsed.Path)
	case (over == overTCP || over == overTLS) && parsed.Hostname() != "" && strings.Trim(number, "0123456789") == "":
		u.Network, u.Addr = "tcp", net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "6379"))
		f.remoteAddress(path, u.Addr)
		said.database("the path", number)
	case strings.Contains(parsed.Scheme, "sentinel"):
		f.add(path, "names Sentinels; list them in upstream.sentinel instead")
		return nil
	default:
		f.add(path, "%s", urlForm)
		return nil
	}
	if over == overTLS {
		said.tls = "true"
	}
	said.user = parsed.User.Username()
	said.password, _ = parsed.User.Password()
	said.readOptions(parsed.RawQuery)

	if u.DB, _ = strconv.Atoi(said.db); over != overSocket {
		u.Network += strings.TrimPrefix(said.family, "0")
	}
	return said
}

var optionName = regexp.MustCompile(`^[A-Za-z][\w.-]{0,39}$`)

func (s *redisURL) readOptions(query string) {
	options, err := url.ParseQuery(query)
	if err != nil {
		s.faults.add(s.path, "%s", urlForm)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		for _, value := range options[name] {
			switch {
			case s.option(name, value):
			case value == "" || !optionName.MatchString(name) || strings.Contains(query, "@"): // it may be part of a password
				s.faults.add(s.path, "%s", urlForm)
			case strings.Contains(strings.ToLower(name), "timeout"):
				s.faults.add(s.path, "the option %s cannot be honoured; remove it, and see upstream.timeout and upstream.dead_after", name)
			default:
				s.faults.add(s.path, "the option %s cannot be honoured; remove it, and use the fields of upstream", name)
			}
		}
	}
}

// option reports whether it knows the name.
func (s *redisURL) option(name, value string) bool {
	yes, no := []string{"true", "1", "yes"}, []string{"false", "0", "no"}
	switch strings.ToLower(name) {
	case "db", "database":
		s.database(name, value)
	case "username":
		s.set(&s.user, name, value)
	case "password":
		s.set(&s.password, name, value)
	case "ssl", "tls":
		s.choose(&s.tls, name, value, yes, no)
	case "ssl_cert_reqs":
		s.choose(&s.verify, name, value, []string{"required", "optional", "cert_required", "cert_optional"}, []string{"none", "cert_none"})
	case "skip_verify":
		s.choose(&s.verify, name, value, no, yes)
	case "ssl_check_hostname":
		s.choose(&s.checkName, name, value, yes, no)
	case "ssl_ca_certs":
		s.set(&s.ca, name, value)
	case "ssl_certfile":
		s.set(&s.cert, name, value)
	case "ssl_keyfile":
		s.set(&s.key, name, value)
	case "family":
		if s.oneOf(name, value, "0", "4", "6") {
			s.set(&s.family, name, value)
		}
	case "protocol": // each client gets the one that it asks for
		s.oneOf(name, value, "2", "3", "resp2", "resp3")
	default:
		return false
	}
	return true
}

func (s *redisURL) set(field *string, name, value string) {
	if *field != "" && value != "" && *field != value {
		s.faults.add(s.path, "the option %s contradicts the rest of the URL", name)
	}
	*field = cmp.Or(*field, value)
}

func (s *redisURL) oneOf(name, value string, choices ...string) bool {
	ok := slices.Contains(choices, strings.ToLower(value))
	if !ok {
		s.faults.add(s.path, "the option %s takes one of %s", name, strings.Join(choices, ", "))
	}
	return ok
}

func (s *redisURL) choose(field *string, name, value string, yes, no []string) {
	if s.oneOf(name, value, slices.Concat(yes, no)...) {
		s.set(field, name, strconv.FormatBool(slices.Contains(yes, strings.ToLower(value))))
	}
}

func (s *redisURL) database(name, value string) {
	if n, err := strconv.ParseUint(value, 10, 31); err == nil {
		s.set(&s.db, name, strconv.FormatUint(n, 10))
	} else if value != "" {
		s.faults.add(s.path, "%s is not the number of a database", name)
	}
}

func (s *redisURL) hasTLSOptions() bool { return s.verify+s.checkName+s.ca+s.cert+s.key != "" }

// applyTLS never lets a demand for TLS, or for its checks, go unmet.
func (s *redisURL) applyTLS(u *Upstream) {
	f := s.faults
	if s.tls == "true" && u.TLS == nil {
		u.TLS = new(ClientTLS)
	}
	t := u.TLS
	if t == nil {
		f.require(!s.hasTLSOptions(), s.path, "has an option for TLS, which it does not use; begin it with rediss://")
		return
	}
	merge := func(field *string, name, value string) {
		f.require(value == "" || *field == "" || *field == value, "upstream.tls."+name, "differs from the one in upstream.url")
		*field = cmp.Or(*field, value)
	}
	if s.verify != "false" { // then redis-py does not use it either
		merge(&t.CA, "ca", s.ca)
	}
	merge(&t.Cert, "cert", s.cert)
	merge(&t.Key, "key", s.key)
	t.InsecureSkipVerify = t.InsecureSkipVerify || s.verify == "false"
	f.require(!t.InsecureSkipVerify || s.verify != "true" && s.checkName != "true", s.path,
		"asks for the certificate to be checked, which ssl_cert_reqs=none, skip_verify or upstream.tls.insecure_skip_verify turns off")
	f.require(t.InsecureSkipVerify || s.checkName != "false" || t.ServerName != "", s.path,
		"the option ssl_check_hostname cannot be turned off; set upstream.tls.server_name to a name that the certificate covers")
}
