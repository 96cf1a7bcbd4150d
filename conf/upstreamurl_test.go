package conf

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestUpstreamURLIsSplit(t *testing.T) {
	for url, want := range map[string]string{
		"redis://r":                                   "tcp r:6379/0 : plain",
		"redis://:p%40ss@[::1]:7000/0":                "tcp [::1]:7000/0 :p@ss plain",
		"rediss://u:p@r:1/":                           "tcp r:1/0 u:p verified",
		"unix://u:p@/run/r.sock?db=0":                 "unix /run/r.sock/0 u:p plain",
		"redis+socket:///r.sock?db=3&password=p":      "unix /r.sock/3 :p plain",
		"valkey://r/3?db=03&protocol=3":               "tcp r:6379/3 : plain",
		"valkeys://r?family=6":                        "tcp6 r:6379/0 : verified",
		"redis+ssl://r?family=0":                      "tcp r:6379/0 : verified",
		"redis://r?ssl=True":                          "tcp r:6379/0 : verified",
		"redis://r?ssl=false":                         "tcp r:6379/0 : plain",
		"rediss://r?ssl_cert_reqs=CERT_REQUIRED":      "tcp r:6379/0 : verified",
		"rediss://r?ssl_cert_reqs=optional":           "tcp r:6379/0 : verified",
		"rediss://:p@r/1?ssl_cert_reqs=none":          "tcp r:6379/1 :p unverified",
		"redis://r?tls=1&skip_verify=true&username=u": "tcp r:6379/0 u: unverified",
	} {
		c, err := Load("", Overrides{Upstream: url})
		if err != nil {
			t.Fatal(err)
		}
		u, security := c.Upstream, "plain"
		if u.TLS != nil {
			security = map[bool]string{false: "verified", true: "unverified"}[u.TLS.InsecureSkipVerify]
		}
		equal(t, fmt.Sprintf("%s %s/%d %s:%s %s", u.Network, u.Addr, u.DB, u.Username, string(u.Password), security), want)
	}
	certs := testbed.NewCerts(t)
	c := parse(t, fmt.Sprintf("upstream: {url: 'rediss://r?ssl_ca_certs=%s&ssl_certfile=%s&ssl_keyfile=%s'}", certs.CA, certs.Cert, certs.Key))
	equal(t, *c.Upstream.TLS, ClientTLS{CA: certs.CA, Cert: certs.Cert, Key: certs.Key})
}

func TestUpstreamURLsFaultIsNamedAndItsPasswordIsNot(t *testing.T) {
	for fields, want := range map[string]string{
		"url: 'redis://:hunter2@r?pool_size=9'":                                       "the option pool_size cannot be honoured",
		"url: 'redis://r?socket_timeout=9'":                                           "upstream.timeout",
		"url: 'redis://r?ssl=maybe'":                                                  "the option ssl takes one of",
		"url: 'redis://r?ssl'":                                                        "the option ssl takes one of",
		"url: 'redis://r?sslmode=require'":                                            "the option sslmode",
		"url: 'redis://r?ssl=true;a=b'":                                               "want redis://",
		"url: 'rediss://r?ssl=false'":                                                 "the option ssl contradicts",
		"url: 'rediss://r?ssl_cert_reqs=none', tls: {ca: ca.pem}":                     "has a ca, though",
		"url: 'redis://r?ssl_cert_reqs=required'":                                     "begin it with rediss://",
		"url: 'rediss://r?ssl_check_hostname=false'":                                  "upstream.tls.server_name",
		"url: 'rediss://r?ssl_cert_reqs=required', tls: {insecure_skip_verify: true}": "asks for the certificate to be checked",
		"url: 'unix:///r.sock?ssl=true'":                                              "cannot be used on a unix socket",
		"url: 'redis://r/1?db=2'":                                                     "the option db contradicts",
		"url: 'redis://r/1/2'":                                                        "want redis://",
		"url: 'redis://r?db=hunter2'":                                                 "db is not the number of a database",
		"url: 'redis://r?protocol=4'":                                                 "the option protocol takes",
		"url: 'redis://u:1?hunter2=x@r'":                                              "want redis://",
		"url: 'redis://r?password=a&hunter2'":                                         "want redis://",
		"url: 'redis-sentinel://:hunter2@s:26379?sentinelMasterId=m'":                 "upstream.sentinel",
	} {
		_, err := Parse("t.yaml", []byte("upstream: {"+fields+"}"), Overrides{})
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}

func TestURLsDatabaseIsThePatternsDefault(t *testing.T) {
	c := parse(t, withLoader+"upstream: {url: 'redis://r/3'}\ncomputed: {a: {key: 'a:<x:text>'}, b: {key: 'b:<x:text>', db: 0}}")
	equal(t, []int{c.Loaders["p"].DB, c.Computed["a"].DB, c.Computed["b"].DB}, []int{3, 3, 0})
}

func TestOnlyTheUpstreamsAddressAndTLSItselfNeedARestart(t *testing.T) {
	old := parse(t, "upstream: {url: 'rediss://u:p@r'}")
	for next, want := range map[string][]string{
		"url: 'valkeys://v:q@r:6379/1?ssl_cert_reqs=none'":        nil,
		"url: 'redis://r', password: q, tls: {server_name: name}": nil,
		"url: 'rediss://u:p@r:1'":                                 {"upstream.url"},
		"url: 'redis://u:p@r'":                                    {"upstream.tls"},
	} {
		equal(t, old.NeedsRestart(parse(t, "upstream: {"+next+"}")), want)
	}
}
