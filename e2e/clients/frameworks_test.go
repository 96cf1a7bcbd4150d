//go:build clients

package clients_test

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tiercache/e2e/clients/internal/harness"
)

var (
	only    = flag.String("frameworks", "", "run only the frameworks whose names match this regular expression")
	stories = flag.Bool("stories", false, "show what became of the requests even where a framework passes")
)

// A framework is an app that answers requests, and for queues and channels a worker too.
type framework struct {
	name        string
	cycle       []kind // what it is asked in each half second
	app, worker []string
}

// sharesOneConnection reports a library that sends all its requests down one connection, and queues them while that is down.
func (f framework) sharesOneConnection() bool {
	return slices.Contains([]string{"Spring Boot", "ioredis", "node-redis"}, f.name)
}

var (
	caching    = []kind{newKeyWrite, overwrite, read, cachedRead}
	queueing   = []kind{enqueue}
	publishing = []kind{publish}
)

func frameworks() []framework {
	source := func(name string) string { return harness.Path("apps/" + name) }
	installed, python, ruby, java := harness.Installed, harness.Python, harness.Ruby, harness.Java
	node := func(args ...string) []string { return append([]string{"node"}, args...) }
	return []framework{
		{"Spring Boot", caching, java("spring", "SpringApp"), nil},
		{"Jedis", caching, java("java", "JedisApp"), nil},
		{"Redisson", caching, java("java", "RedissonApp"), nil},
		{"Django", caching, python(source("django_app.py")), nil},
		{"Rails", caching, ruby(source("rails_app.rb")), nil},
		{"phpredis", caching, []string{"php", source("phpredis_app.php")}, nil},
		{"ioredis", caching, node(source("ioredis_app.js")), nil},
		{"node-redis", caching, node(source("node_redis_app.js")), nil},
		{"Celery", queueing, python(source("celery_app.py")), python("-m", "celery", "--app", "celery_app", "worker")},
		{"RQ", queueing, python(source("rq_app.py")), []string{installed("python/bin/rq"), "worker"}},
		{"BullMQ", queueing, node(source("bullmq_app.js")), node(source("bullmq_app.js"), "worker")},
		{"Sidekiq", queueing, ruby(source("sidekiq_app.rb")), ruby("/usr/bin/sidekiq", "--require", source("sidekiq_app.rb"))},
		{"go-redis", publishing, []string{installed("goredis")}, []string{installed("goredis"), "worker"}},
	}
}

// TestFrameworks fails if a framework does worse through nodes than straight on Redis. docs/clients.md has the method.
func TestFrameworks(t *testing.T) {
	wanted, err := regexp.Compile("(?i)" + *only)
	if err != nil {
		t.Fatal(err)
	}
	chosen := slices.DeleteFunc(frameworks(), func(f framework) bool { return !wanted.MatchString(f.name) })
	if len(chosen) == 0 {
		t.Fatalf("no framework matches %q", *only)
	}
	var harms []string
	t.Cleanup(func() { // after the servers' logs, where a clipped output still shows it
		for _, harm := range harms {
			t.Log(harm)
		}
	})
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			trial := startTrial(t, chosen, fault.behindProxy)
			trial.run(fault)

			var table strings.Builder
			for _, p := range trial.pairs {
				t.Run(p.name, func(t *testing.T) {
					c := compare(p.control.record(), p.cached.record(), trial.mustReadCopies, p.sharesOneConnection())
					fmt.Fprintf(&table, "| %s | %s | %s |\n", p.name, c.control, c.cached)
					for _, harm := range c.worse() {
						t.Errorf("through nodes: %s", harm)
						harms = append(harms, t.Name()+": "+harm)
					}
					if t.Failed() || *stories {
						t.Logf("\nOn Redis:\n%s\nThrough nodes:\n%s", p.control.story(trial.faultAt), p.cached.story(trial.faultAt))
					}
				})
			}
			t.Logf("\n| Framework | On Redis | Through nodes |\n| --- | --- | --- |\n%s", &table)
		})
	}
}
