package conf

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

const (
	withRedis = "upstream: {url: 'redis://r'}\n"
	// withLoader is five lines, and ends inside the loader.
	withLoader = "databases: {shop: {url: 'postgres://db/shop'}}\nloaders:\n  p:\n    key: p:<id:int>\n    query: SELECT 1\n"
	// withComputed is three lines, and ends inside the pattern.
	withComputed = "computed:\n  pages:\n    key: views/<rest:text>\n"
)

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("t.yaml", []byte(text), Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFaultsNameTheirLineAndFieldAndNoSecret(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	t.Setenv("EMPTY", "")
	for text, want := range map[string]string{
		"lisen: a:1":                       `1: lisen: unknown field; did you mean "listen"?`,
		"l1:\n  maxAge: 1s":                `2: l1.maxAge: unknown field; did you mean "max_age"?`,
		"log: {colour: red}":               "1: log.colour: unknown field; want one of format, level",
		"admin: a:1\n\nadmin: a:2":         "3: admin: given twice; first on line 1",
		"admin: a:1\n---\nlisten: a:2":     "2: a second YAML document",
		"admin: a:1\n\tlisten: a:2":        "2: not valid YAML",
		"admin: a:1\npassword: [${A}]":     `"${VARIABLE}" in quotes`,
		"l1:\n\tmemory: 1MB":               "not tabs",
		"- a":                              "1: want fields",
		"password: *hunter2":               "put it in quotes",
		"password: !hunter2":               "1: password: begins with !",
		"password: #hunter2":               "1: password: has no value",
		"password: ${EMPTY}":               "1: password: is empty",
		"password: ${UNSET_HERE}":          "1: password: the environment variable UNSET_HERE is not set",
		"password: ${A:-hunter2}":          "1: password: has a ${",
		"password: ${file:nowhere}":        "1: password: open /",
		"upstream: {password:hunter2}":     "1: upstream.password: want a colon and a space",
		"upstream: redis://:hunter2@r":     "1: upstream: want fields",
		"tls:":                             "1: tls: has no value",
		"tls: {cert: a.pem}":               "1: tls: needs both cert and key",
		"tls: {cert: a.pem, key: a.key}":   "1: tls: open /",
		"l1: {max_age: '${SECRET}'}":       `1: l1.max_age: want a duration`,
		"l1: {max_age: 30}":                `1: l1.max_age: want a duration`,
		"l1: {max_age: -1s}":               `1: l1.max_age: want a duration`,
		"l1: {max_age: 0}":                 `1: l1.max_age: must be more than 0`,
		"l1: {memory: 256}":                "1: l1.memory: must be 0 or at least 16KB",
		"l1: {memory: 0}":                  "1: l1.memory: cannot be 0 with no upstream",
		"l1: {memory: 99999999999TB}":      "1: l1.memory: want a size",
		"l1:\n  prefixes:\n  - a\n  - b*":  "4: l1.prefixes[1]: is a prefix, not a glob",
		"limits: {max_clients: 1.5}":       "1: limits.max_clients: want a whole number",
		"limits: {max_clients: 0}":         "1: limits.max_clients: must be more than 0",
		"log: {level: warning}":            "1: log.level: unknown value",
		"listen: 6380":                     "1: listen: want host:port",
		"listen: :6380":                    "1: listen: reaches beyond this machine",
		"listen: 0.0.0.0:1\n" + withRedis:  "1: listen: reaches beyond this machine",
		"admin: 127.0.0.1:6380":            "1: admin: is the same address",
		"spread_ttl:\n- jitter: 5%":        "2: spread_ttl[0].keys: is required",
		"cluster: {secret: hunter2}":       "1: cluster: needs an upstream",
		withRedis + "cluster: {join: a:1}": "2: cluster.secret: is required",

		"tls: {cert: a, key: '-----BEGIN hunter2'}":                               "1: tls: cert and key are the paths",
		withRedis + "cluster: {secret: s, join: [a]}":                             "2: cluster.join[0]: want host:port",
		withRedis + "cluster: {secret: s, listen: 'a:65535'}":                     "2: cluster.listen: want a port",
		"upstream: {timeout: 1s}":                                                 "1: upstream: want exactly one",
		"upstream: {url: 'redis://r', cluster: {addrs: 'a:1'}}":                   "1: upstream: want exactly one",
		"upstream: {sentinel: {addrs: 'a:1'}}":                                    "1: upstream.sentinel.master: is required",
		"upstream: {cluster: {addrs: 'redis://:hunter2@a:1'}}":                    "1: upstream.cluster.addrs[0]: want host:port",
		"upstream: {url: 'redis://:hunter2%@r'}":                                  "1: upstream.url: want redis://",
		"upstream: {url: 'redis://u:1/hunter2@r'}":                                "1: upstream.url: want redis://",
		"upstream: {url: 'r:6379'}":                                               "1: upstream.url: want redis://",
		"upstream: {url: 'redis://:hunter2@r', password: other}":                  "1: upstream.password: differs",
		"upstream: {url: 'redis://r', timeout: 2s, dead_after: 1s}":               "1: upstream.dead_after: must be at least",
		"databases: {a: {url: 'u:hunter2@tcp(db)/x'}}":                            "1: databases.a.url: want postgres://",
		"databases: {a: {url: 'mysql://d', watch_url: 'sqlite:x'}}":               "1: databases.a.watch_url: must be a mysql://",
		"databases: {a b: {url: 'sqlite:x'}}":                                     "1: databases.a b: a name may have only",
		"loaders: {p: {key: k, query: q}}":                                        "1: loaders.p.database: there is no database",
		withLoader + "    database: shpo":                                         `6: loaders.p.database: is not in databases; did you mean "shop"?`,
		withLoader + "    ttl: 0":                                                 "6: loaders.p.ttl: must be at least 1ms",
		withLoader + "    jitter: 5m":                                             "6: loaders.p.jitter: must be less than ttl",
		withLoader + "    jitter: 0.2":                                            "6: loaders.p.jitter: want a share",
		withLoader + "    missing: null":                                          "6: loaders.p.missing: has no value",
		withLoader + "    fallback: {}":                                           "6: loaders.p.fallback: want a single value",
		withLoader + "    format: hash\n    missing: x":                           "7: loaders.p.missing: is a string reply",
		withLoader + "    format: set\n    missing: x":                            "7: loaders.p.missing: is a string reply, so it cannot stand in for a set",
		withLoader + "    format: map\n    fallback: x":                           "7: loaders.p.fallback: is a string reply",
		withLoader + "    params: {id: {min: 2, max: 1}}":                         "6: loaders.p.params.id.max: is less than min",
		withLoader + "    bloom: {keys: q, error_rate: NaN}":                      "6: loaders.p.bloom.error_rate: must be between",
		withLoader + "    format: rows\n    missing: x":                           "7: loaders.p.missing: has no use",
		withLoader + "    warm: {rate: 5}":                                        "6: loaders.p.warm.keys: is required",
		withLoader + "    watch: {table: t, keys: q, params: {a: b}}":             "6: loaders.p.watch[0]: takes params or keys",
		withLoader + "    db: 1\nupstream: {cluster: {addrs: 'a:1'}}":             "6: loaders.p.db: must be 0",
		withLoader + "    watch: {table: t, ignore: true}":                        "6: loaders.p.watch: ignores every table",
		withLoader + "    watch: [{table: t, ignore: true, keys: q}, {table: u}]": "6: loaders.p.watch[0].ignore: takes no params",
		withLoader + "    watch: {table: t, columns: ['']}":                       "6: loaders.p.watch[0].columns: must name columns",
		withLoader + "    watch: {table: t, params: {id: ''}}":                    "6: loaders.p.watch[0].params.id: must name a column",
		withLoader + "    watch: [{table: t}, {table: t, ignore: true}]":          "6: loaders.p.watch[1].ignore: is for a table that another",
		withLoader + "    debounce: 1s":                                           "6: loaders.p.debounce: has no use without watch",
		"databases: {a: {url: 'mysql://d', watch_slot: s}}":                       "1: databases.a.watch_slot: needs Postgres",
		"databases: {a: {url: 'postgres://d', watch_slot: \"a'b\"}}":              "1: databases.a.watch_slot: may have up to 63",
		"databases: {a: {url: 'postgres://d', watch_max_lag: 0s}}":                "1: databases.a.watch_max_lag: must be at least 1s",
		onEngine("sqlite:") + "    watch: [{table: t}]":                           "6: loaders.p.watch: needs Postgres or MySQL",
		onEngine("mysql://") + "    settings: {a.b: c}":                           "6: loaders.p.settings: needs Postgres",
		withLoader + "    settings: {a: b}\n    batch: {query: q, by: id}":        "7: loaders.p.batch: cannot be used with settings",
	} {
		if want[0] >= '0' && want[0] <= '9' {
			want = "t.yaml:" + want
		}
		_, err := Parse("t.yaml", []byte(text), Overrides{})
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, "\n") {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func onEngine(scheme string) string { return strings.Replace(withLoader, "postgres://", scheme, 1) }

func TestErrorfFallsBackToTheNearestParent(t *testing.T) {
	c := parse(t, withLoader+"    watch:\n    - table: a\n    - table: b")
	err := c.Errorf("loaders.p.watch[1].params.id", "%w", fs.ErrNotExist)
	equal(t, err.Error(), "t.yaml:8: loaders.p.watch[1].params.id: file does not exist")
	equal(t, errors.Is(err, fs.ErrNotExist), true)
	equal(t, c.Errorf("listen", "busy").Error(), "t.yaml: listen: busy")
}

func TestDefaultsThatFollowFromOtherFields(t *testing.T) {
	c := parse(t, withLoader+"upstream: {url: 'redis://r', tracking: false, timeout: 9s}\ncluster: {secret: s}")
	equal(t, c.L1.MaxAge, time.Second)
	equal(t, c.Upstream.DeadAfter, 9*time.Second)
	equal(t, c.Timeout(), 9*time.Second)
	equal(t, c.Cluster.Advertise, "127.0.0.1:7946")
	equal(t, *c.Databases["shop"], Database{
		URL: "postgres://db/shop", WatchURL: "postgres://db/shop", WatchMaxLag: 10 * time.Second,
		Timeout: time.Second, MaxConcurrency: 20, Name: "shop", Engine: Postgres,
	})
	equal(t, c.Loaders["p"].Database, "shop")
	equal(t, c.Loaders["p"].Name, "p")
	equal(t, parse(t, "upstream: {url: 'redis://r', tracking: false}\nl1: {max_age: 1m}").L1.MaxAge, time.Minute)
	equal(t, parse(t, "# nothing\n").Timeout(), 500*time.Millisecond)
}

func TestZerosInTheFileAreKept(t *testing.T) {
	l := parse(t, withLoader+"    negative_ttl: 0\n    stale_if_error: 0\n    jitter: 0\n    refresh_ahead: false\n    missing: ''").Loaders["p"]
	equal(t, *l, Loader{Name: "p", Key: "p:<id:int>", Query: "SELECT 1", Database: "shop", Format: FormatJSON, TTL: 5 * time.Minute, Missing: new("")})
}

func TestOtherSpellingsMeanTheSame(t *testing.T) {
	want := L1{Memory: 512 << 20, MaxAge: 90 * time.Second, StaleIfError: 5 * time.Minute, Exclude: []string{"a*"}}
	for _, text := range []string{
		"l1:\n  memory: 512MB\n  max_age: 90s\n  exclude: [a*]\n",
		"\ufeff---\r\nl1:\r\n  memory: 512mb\r\n  max_age: 1m30s\r\n  exclude:\r\n  - a*\r\n---\r\n",
		"l1: {memory: 512 MiB, max_age: 1 m 30 s, exclude: a*}\nloaders:",
		`{"l1": {"memory": "0.5Gi", "max_age": "1.5m", "exclude": ["a*"]}}`,
		"l1: {memory: 536870912, <<: {memory: 1GB, max_age: 90s, exclude: a*}}",
	} {
		equal(t, parse(t, text).L1, want)
	}
}

func TestLoadersShareSettingsThroughAnchors(t *testing.T) {
	c := parse(t, strings.Replace(withLoader, "p:\n", "p: &base\n", 1)+"    ttl: 1h\n  q: {<<: *base, key: q}")
	equal(t, c.Loaders["q"].TTL, time.Hour)
	equal(t, c.Loaders["q"].Key, "q")
}

func TestExpansionAndPathsStartFromTheFile(t *testing.T) {
	dir := t.TempDir()
	const awkward, query = "a: [b] #${C}", `SELECT $1, $$a$$, $${x}$$, $j${"k": 1}$j$, '$.a'`
	t.Setenv("AWKWARD", awkward)
	t.Setenv("N", "7")
	for name, text := range map[string]string{"secret": "from file\r\n", "t.yaml": `
password: ["${AWKWARD}", "${file:secret}", 007]
limits: {max_clients: "${N}0"}
databases: {a: {url: "sqlite:data/a.db", timeout: "${N}s"}}
loaders:
  p:
    key: p
    query: |-
      ` + query} {
		equal(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600), nil)
	}
	c, err := Load(filepath.Join(dir, "t.yaml"), Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Password, Secrets{awkward, "from file", "007"})
	equal(t, c.Limits.MaxClients, 70)
	equal(t, c.Databases["a"].Timeout, 7*time.Second)
	equal(t, string(c.Databases["a"].URL), "sqlite:"+dir+"/data/a.db")
	equal(t, c.Loaders["p"].Query, query)
	equal(t, strings.Contains(fmt.Sprintf("%v %+[1]v %#[1]v", *c), "from file"), false)
}

func TestFlagsWinAndAreCheckedLikeFields(t *testing.T) {
	text := []byte("listen: 127.0.0.1:1\nupstream: {cluster: {addrs: 'a:1'}, timeout: 2s}")
	c, err := Parse("t.yaml", text, Overrides{Listen: "0.0.0.0:2", Admin: "127.0.0.1:3", Upstream: "redis://:p@r"})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, fmt.Sprintln(c.Listen, c.Admin, c.Upstream.Addr, c.Upstream.Cluster, c.Timeout()), "0.0.0.0:2 127.0.0.1:3 r:6379 <nil> 2s\n")
	_, err = Parse("t.yaml", text, Overrides{Listen: "0.0.0.0:2"})
	equal(t, strings.HasPrefix(fmt.Sprint(err), "--listen: reaches beyond this machine"), true)
}

func TestListeningIsAllowedWhenSafeOrMeant(t *testing.T) {
	for _, text := range []string{"listen: '[::1]:1'", "listen: localhost:1", "listen: :1\npassword: p", "listen: :1\nallow_anonymous: true"} {
		parse(t, text)
	}
}

func TestTLSReachesARealRedisThatDemandsACertificate(t *testing.T) {
	certs := testbed.NewCerts(t)
	redis := testbed.StartRedis(t, testbed.TLS(certs), testbed.Args("--tls-auth-clients", "yes"))
	c := parse(t, fmt.Sprintf("upstream: {url: %q, tls: {ca: %q, cert: %q, key: %q}}", redis.URL(), certs.CA, certs.Cert, certs.Key))
	config, err := c.Upstream.TLS.Config()
	equal(t, err, nil)
	conn, err := tls.Dial(c.Upstream.Network, c.Upstream.Addr, config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var reply string
	fmt.Fprint(conn, "PING\r\n")
	_, err = fmt.Fscan(conn, &reply)
	equal(t, err, nil)
	equal(t, reply, "+PONG")
}

func TestNeedsRestartNamesWhatSIGHUPCannotApply(t *testing.T) {
	withTLS := func() string {
		certs := testbed.NewCerts(t)
		return fmt.Sprintf("tls: {cert: %q, key: %q}\n", certs.Cert, certs.Key)
	}
	old := parse(t, withTLS()+withRedis+"cluster: {secret: a}")
	equal(t, old.NeedsRestart(parse(t, withTLS()+withRedis+withLoader+withComputed+
		"cluster: {secret: [b, a]}\npassword: p\nlog: {level: debug}\nlimits: {max_clients: 1}\nspread_ttl: {keys: a}\nl1: {exclude: []}")), nil)
	equal(t, old.NeedsRestart(parse(t, "upstream: {url: 'redis://s'}\nl1: {memory: 1MB, exclude: a}\nlog: {format: json}")),
		[]string{"tls", "upstream.url", "l1.memory", "l1.exclude", "cluster", "log.format"})
}

func FuzzParse(f *testing.F) {
	f.Add(withRedis + withLoader + "    watch: [{table: t, params: {id: id}}]\n    jitter: 10%")
	f.Add("l1: &a {<<: *a, memory: 1MB}\nloaders: &b {p: *b}\nspread_ttl: &c [*c]")
	f.Add("loaders: {p: ~}\npassword: ['${A}', $$]\n---\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file:") || strings.Contains(text, "tls") {
			return // these would read the machine's files
		}
		c, err := Parse("t.yaml", []byte(text), Overrides{})
		if err != nil {
			equal(t, strings.HasPrefix(err.Error(), "t.yaml:"), true)
			return
		}
		equal(t, c.NeedsRestart(c), nil)
		for _, l := range c.Loaders {
			equal(t, c.Databases[l.Database] != nil && l.TTL > 0, true)
		}
	})
}
