package patterns

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func start(t *testing.T) (*testbed.Redis, *testbed.Node) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, upstream(redis)+`l1: {exclude: ["excluded:*"]}`)
	node.WaitInfo("tiercache_upstream", "up")
	return redis, node
}

// answers counts those from the origins that begin with a prefix.
func answers(node *testbed.Node, prefix string) (sum int) {
	for field, count := range node.Info() {
		if strings.HasPrefix(field, "tiercache_answers_"+prefix) {
			n, _ := strconv.Atoi(count)
			sum += n
		}
	}
	return sum
}

func TestEveryReadIsCountedOnceAndCanBeHot(t *testing.T) {
	redis, node := start(t)
	long := strings.Repeat("k", 2000)
	do(t, redis.Dial(), "MSET string v excluded:string v watched v queued v "+long+" v; ZADD kept 1 a; ZADD excluded:zset 1 a; HSET hash a 1; SADD set a")
	c := node.Dial()
	for key, commands := range map[string]string{
		"string": "GET string", "absent": "GET absent", long: "GET " + long, "hash": "HGET hash a", "kept": "ZRANGE kept 0 -1",
		"excluded:string": "GET excluded:string", "excluded:zset": "ZRANGE excluded:zset 0 -1", "set": "SRANDMEMBER set",
		"watched": "WATCH watched; GET watched; UNWATCH", "queued": "MULTI; SET other v; GET queued; EXEC",
	} {
		const times = 10
		before, fromRedis := answers(node, ""), answers(node, "redis")
		for range times {
			do(t, c, commands)
		}
		do(t, c, "INFO tiercache") // which publishes this client's counts
		if got := answers(node, "") - before; got != times || strings.HasPrefix(key, "excluded:") && answers(node, "redis")-fromRedis != times {
			t.Errorf("%d of %.40s are counted as %d, and %d from Redis", times, commands, got, answers(node, "redis")-fromRedis)
		}
		if hot := c.Do("TIERCACHE", "HOTKEYS"); !strings.Contains(string(hot), "\n"+key+"\r") {
			t.Errorf("%.40s is not among the hot keys", key)
		}
	}

	redis.Kill()
	node.WaitInfo("tiercache_upstream", "down")
	c.Do("ZRANGE", "excluded:zset", "0", "-1")
	if do(t, c, "INFO tiercache"); answers(node, "error") != 1 {
		t.Errorf("a read that failed is counted as %d errors", answers(node, "error"))
	}
}

func TestSizesAreOfTheData(t *testing.T) {
	redis, node := start(t)
	item, direct := strings.Repeat("x", 1000), redis.Dial()
	fields := []string{"HSET", "hash"}
	for i := range 1000 {
		fields = append(fields, fmt.Sprintf("%04d", i), item)
	}
	direct.Do(fields...)
	direct.Do(append([]string{"RPUSH", "list"}, slices.Repeat([]string{item}, 1000)...)...)
	direct.Do(append([]string{"RPUSH", "excluded:streamed"}, slices.Repeat([]string{item}, 3000)...)...)
	do(t, direct, "SET string "+item+"; HSET small name value; RPUSH short a bc")
	c := node.Dial()
	for _, read := range [][2]string{
		{"LRANGE excluded:streamed 0 -1", "at least 3000000 bytes"}, {"HGETALL hash", "at least 1004000 bytes"}, {"LRANGE list 0 -1", "at least 1000000 bytes"},
		{"GET string", "a string, 1000 bytes"}, {"HGETALL small", "a hash, 9 bytes"}, {"LRANGE short 0 -1", "at least 3 bytes"},
	} {
		testbed.Eventually(t, read[0]+" shows "+read[1], func() bool {
			do(t, c, read[0])
			return strings.Contains(c.Do("TIERCACHE", "EXPLAIN", strings.Fields(read[0])[1]).String(), read[1])
		})
	}

	response, err := http.Get("http://" + node.Admin + "/api/status?biggest")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var status struct {
		Biggest []struct {
			Key   string
			Bytes int
		}
	}
	const want = "[{excluded:streamed 3000000} {hash 1004000} {list 1000000} {string 1000} {small 9} {short 3}]"
	if err := json.NewDecoder(response.Body).Decode(&status); err != nil || fmt.Sprint(status.Biggest) != want {
		t.Errorf("the biggest keys are %v, %v", status.Biggest, err)
	}
}
