package users_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const (
	teamRules = "~a:* ~price:* +@all -@dangerous"
	getAny    = "return redis.call('GET', ARGV[1])"
)

func addTeam(t *testing.T, redis *testbed.Redis) {
	t.Helper()
	shop.Want(t, redis, "OK", append([]string{"ACL", "SETUSER", "team", "on", ">" + password}, strings.Fields(teamRules)...)...)
}

// wantScriptsConfined tries each way in which a script reaches Redis. key is the team's, and theirs is not.
func wantScriptsConfined(t *testing.T, team *testbed.Conn, key, theirs string) {
	t.Helper()
	script := func(name string) []string { return []string{"EVAL", getAny, "1", key, name} }
	for _, before := range [][][]string{nil, {{"WATCH", key}}, {{"MULTI"}}, {{"WATCH", key}, {"MULTI"}}} {
		for name, want := range map[string]string{key: "ours", theirs: "ERR"} {
			team.Send("SET", key, "ours") // which the script must not join on a shared connection
			for _, command := range before {
				team.Send(command...)
			}
			team.Send(script(name)...)
			for range len(before) + 1 {
				team.Receive()
			}
			reply := team.Receive()
			if shop.Text(reply) == "QUEUED" {
				reply = team.Do("EXEC").Elements()[0]
			}
			if team.Do("UNWATCH"); shop.Text(reply) != want {
				t.Fatalf("after %q, a script's GET %s gives %q, want %s", before, name, reply, want)
			}
		}
	}
}

func TestScriptRunsAsItsUserOrNotAtAll(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	redis.Do("SET", "b:1", "theirs")
	node := startNode(t, patient(redis.URL())+withTeam(teamRules))
	team := logIn(t, node.Endpoint, "team")
	shop.Want(t, team, "NOPERM", "EVAL", getAny, "0", "b:1")
	for _, command := range [][]string{{"WATCH", "a:1"}, {"MULTI"}, {"EVAL", getAny, "0", "b:1"}} {
		team.Do(command...)
	}
	shop.Want(t, team, "NOPERM", "EXEC")
	if users := redis.Do("ACL", "USERS").Elements(); len(users) != 1 {
		t.Fatalf("Redis has the users %q", users)
	}

	addTeam(t, redis)
	wantScriptsConfined(t, team, "a:1", "b:1")
	admin := node.Dial() // the team's connections are lent to nobody else
	shop.Want(t, admin, "OK", "WATCH", "b:1")
	shop.Want(t, admin, "theirs", "EVAL", getAny, "0", "b:1")
}

func TestScriptsReplyOutlivesAFailover(t *testing.T) {
	t.Parallel()
	old, next := testbed.StartRedis(t), testbed.StartRedis(t)
	addTeam(t, old)
	old.Do("RPUSH", "a:jobs", "job")
	address := testbed.StartProxy(t, old.Addr)
	node := startNode(t, patient("redis://"+address.Addr)+withTeam(teamRules))
	team := logIn(t, node.Endpoint, "team")
	node.Do("SET", "k", "old")
	reply := address.HoldOn(testbed.ToClient, "$3\r\njob")
	team.Send("EVAL", "return redis.call('LPOP', KEYS[1])", "1", "a:jobs")
	reply.Wait()
	address.Retarget(next.Addr)
	old.Do("REPLICAOF", "127.0.0.1", fmt.Sprint(testbed.FreePorts(t, 1)))
	shop.Await(t, node, "OK", "SET", "k", "new")
	reply.Release()
	if got := shop.Text(team.Receive()); got != "job" {
		t.Errorf("the script's reply is %q", got)
	}
}

func TestRestrictedDefaultUserRunsNoScript(t *testing.T) {
	t.Parallel()
	node := startNode(t, patient(testbed.StartRedis(t).URL())+"users: {default: {password: admin, rules: '~a:* +@all'}}")
	shop.Want(t, node, "NOPERM", "EVAL", getAny, "0", "b:1")
}

func TestRedirectedScriptKeepsItsUser(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartRedisCluster(t, 2, 0)
	for _, master := range cluster.Masters {
		addTeam(t, master)
	}
	node := startNode(t, fmt.Sprintf("upstream: {cluster: {addrs: [%q]}, timeout: 10s}\n", cluster.Masters[0].Addr)+withTeam(teamRules))
	team := logIn(t, node.Endpoint, "team")
	shop.Want(t, node, "OK", "MSET", "a:{1}", "ours", "b:{1}", "theirs")
	wantScriptsConfined(t, team, "a:{1}", "b:{1}")

	from, to := cluster.Masters[0], cluster.Masters[1]
	if cluster.MasterOf("{1}") == to {
		from, to = to, from
	}
	slot := from.Do("CLUSTER", "KEYSLOT", "{1}").String()
	shop.Want(t, to, "OK", "CLUSTER", "SETSLOT", slot, "IMPORTING", from.Do("CLUSTER", "MYID").String())
	shop.Want(t, from, "OK", "CLUSTER", "SETSLOT", slot, "MIGRATING", to.Do("CLUSTER", "MYID").String())
	shop.Want(t, from, "OK", "MIGRATE", "127.0.0.1", fmt.Sprint(to.Port), "", "0", "10000", "KEYS", "a:{1}", "b:{1}")
	shop.Want(t, team, "ERR", "EVAL", getAny, "1", "a:{1}", "b:{1}")
	shop.Want(t, team, "ours", "EVAL", getAny, "1", "a:{1}", "a:{1}")
}

func TestLoadersKeepTheirPromisesForARestrictedUser(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("price").Loader("salary")
	s.Extra = withTeam(teamRules)
	addTeam(t, s.Redis)
	node := startNode(t, s.Config())
	team := logIn(t, node.Endpoint, "team")
	shop.Want(t, team, "NOPERM", "MGET", "price:1", "salary:1")
	s.WantQueries(t, "salary", 0)
	shop.Want(t, team, "10", "GET", "price:1")

	// The user may touch no fence, yet its script's write voids one, and is given a TTL.
	s.Redis.Do("SET", "tiercache:fence:price:2", "token")
	shop.Want(t, team, "OK", "EVAL", "return redis.call('SET', KEYS[1], 12)", "1", "price:2")
	shop.Want(t, s.Redis, "0", "EXISTS", "tiercache:fence:price:2")
	if ttl, _ := s.Redis.Do("TTL", "price:2").Int(); ttl <= 0 {
		t.Errorf("the key's TTL is %d", ttl)
	}
}
