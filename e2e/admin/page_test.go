package admin

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"tiercache/internal/testbed"
)

func TestPageThroughARedisOutage(t *testing.T) {
	t.Parallel()
	const markup, longLoader = `<img id="injected" src=x  onerror="document.title='run'">`, "product_recommendations_by_segment"
	longKey := "long:" + strings.Repeat("x", 2000) + ":end"
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, shopConfig(redis, stock(testbed.SQLite(t)))+`    settle: 0s
  `+longLoader+`: {key: "recommendations_by_segment:<id:int>", query: "SELECT name FROM products WHERE id = :id", settle: 0s, audit_rate: 1}
computed: {pages: {key: "page:<name:text>", settle: 0s}}
regions: {us: {addrs: [`+testbed.StartNode(t, "").Addr+`]}}`)
	node.WaitInfo("tiercache_upstream", "up")
	p := openBrowser(t)
	p.visit(node)
	conn := node.Dial()
	conn.Do("SET", markup, "private-value")
	conn.Do("SET", "page:home", "private-value")
	read := func() { conn.Do("MGET", markup, "product:1", "page:home", longKey) }
	p.waitTextAmid("hottest", markup, read)
	p.waitTextAmid("hottest", longKey, read)
	contains(t, p.eval("document.getElementById('hottest').innerText"), "src=x  onerror")
	p.eval("[...document.querySelectorAll('#hottest button')].find(b => b.textContent.startsWith('long:')).click()")
	p.waitText("facts", longKey)
	p.waitText("diagnosis", "All is well")
	p.waitText("loaders", "product:<id:int>")
	p.waitText("computed", "page:<name:text>")
	p.waitText("regions", "usup0")
	p.waitText("biggest", "page:homecomputed: pages")

	// A selection outlasts what does not change, and holds nothing back.
	p.eval("getSelection().selectAllChildren(document.querySelector('#figures dt'))")
	before := p.text("figures")
	testbed.Eventually(t, "new figures", func() bool { read(); return p.text("figures") != before })
	equal(t, "the selection", p.eval("getSelection()"), "Keys read")
	p.eval("getSelection().selectAllChildren(document.getElementById('diagnosis'))")
	redis.Kill()
	write := func() { conn.Do("SET", "k", "v") }
	node.WaitInfo("tiercache_upstream", "down")
	p.waitTextAmid("diagnosis", "with LOADING", write)
	contains(t, p.text("diagnosis"), "Redis is down (", "computed keys are read and written in memory; for other keys, writes fail")
	contains(t, p.eval("document.querySelector('[role=status]').textContent"), "Fault: Redis is down")
	p.waitTextAmid("failures", "LOADING", write)
	p.waitText("parts", "Redisdown")
	equal(t, "a load in the outage", conn.Do("GET", "product:2").String(), "name-2")
	code, _ := get(t, node.Admin, "/readyz")
	equal(t, "readiness in the outage", code, http.StatusOK)
	p.waitText("biggest", markup)
	equal(t, "the key's element", p.eval("document.getElementById('injected')"), "null")
	equal(t, "the title", p.eval("document.title"), "Fault · tiercache")

	for _, width := range []int64{320, 390, 900, 1100} {
		p.do(chromedp.EmulateViewport(width, 800))
		equal(t, fmt.Sprint("what overflows at ", width), p.eval(`[document.documentElement, ...document.querySelectorAll('td, .card, #figures div')]
			.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.tagName + ' ' + e.textContent.slice(0, 60))`), "")
	}

	redis.Restart()
	p.waitText("diagnosis", "All is well")
	equal(t, "whether the chart has a band", p.eval("document.querySelector('#answers polygon.l1').points.length > 0"), "true")
	equal(t, "requests to elsewhere", p.eval("performance.getEntriesByType('resource').map(r => r.name).filter(n => !n.startsWith(location.origin))"), "")
	_, status := get(t, node.Admin, "/api/status?biggest")
	lacks(t, status+p.eval("document.body.innerHTML"), "private-value", "name-1")

	node.Freeze()
	defer node.Thaw()
	p.waitText("diagnosis", "The node does not answer. The figures below are from") // and no fetch has timed out
	equal(t, "the parts", p.eval("[...document.querySelectorAll('#parts b')].map(b => b.textContent)"), "does not answer")
	equal(t, "what is dimmed", p.eval("[...document.querySelectorAll('main *')].filter(e => getComputedStyle(e).opacity < 1).length"), "0")
}

func TestPageOfAClusterWithUsers(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), stock(testbed.SQLite(t))
	nodes := testbed.StartCluster(t, 2, shopConfig(redis, db)+`password: root
users:
  team: {password: t, rules: "~product:* +@all"}
  ops: {password: o, rules: "%R~* +tiercache"}`, testbed.Password("root"))
	p := openBrowser(t)
	prompts := p.answerPrompts([2]string{"ops", "wrong"}, [2]string{"team", "t"}, [2]string{"ops", "o"})
	p.visit(nodes[0])
	p.waitText("nodes", "Whole cluster")
	equal(t, "the number of prompts", len(prompts), 3)

	for _, n := range nodes {
		testbed.Eventually(t, "a fresh copy", func() bool {
			n.Do("GET", "product:7")
			return strings.Contains(n.Do("TIERCACHE", "EXPLAIN", "product:7").String(), "fresh")
		})
	}
	p.waitText("figures", "B1 keyClients")
	p.askAbout("product:7")
	p.waitText("facts", "same as SQL")
	contains(t, p.text("facts"), "loaderproduct", "this nodefresh", "node "+nodes[1].ClusterAddr+"fresh", "redispresent")
	db.Exec("UPDATE products SET name = 'changed-name' WHERE id = 7")
	p.askAbout("product:7")
	p.waitText("facts", "differs from SQL")
	lacks(t, p.eval("document.body.innerHTML"), "name-7", "changed-name")

	readers, round := []*testbed.Conn{nodes[0].Dial(), nodes[1].Dial(), nodes[0].Dial()}, 0
	p.waitTextAmid("patterns", "computed:", func() {
		round++
		key := fmt.Sprint("views/products/", round)
		for _, command := range [][]string{{"GET", key}, {"SET", key, "private-value", "EX", "600"}, {"GET", key}} {
			for _, reader := range readers {
				reader.Do(command...)
			}
		}
	})
	contains(t, p.text("patterns"), "views/")

	stranger := testbed.Dial(t, nodes[1].Addr)
	p.waitTextAmid("diagnosis", "Node "+nodes[1].ClusterAddr+" says: Clients see", func() { stranger.Do("GET", "k") })
	nodes[1].Freeze()
	defer nodes[1].Thaw()
	p.waitText("nodes", "1 of 2 nodes")
}

func TestWhoMaySeeKeys(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Password("inherited"))
	for config, logins := range map[string]map[string]int{
		"":                     {"": http.StatusOK},
		"password: [new, old]": {"": http.StatusUnauthorized, "any:wrong@": http.StatusUnauthorized, "any:old@": http.StatusOK},
		fmt.Sprintf("upstream: {url: %q}", redis.URL()): {"": http.StatusUnauthorized, "any:inherited@": http.StatusOK},
		`users: {all: {password: a, rules: "~* &* +@all"}, app: {password: b, rules: "~* +@all -tiercache|verify"}}`: {
			"": http.StatusUnauthorized, "any:@": http.StatusUnauthorized, "any:a@": http.StatusUnauthorized, "app:b@": http.StatusUnauthorized, "all:a@": http.StatusOK,
		},
	} {
		node := testbed.StartNode(t, config)
		waitReady(t, node)
		for login, want := range logins {
			code, _ := get(t, login+node.Admin, "/api/status")
			equal(t, fmt.Sprintf("with %q, the status for %q", config, login), code, want)
			equal(t, fmt.Sprintf("with %q, a question from %q", config, login), post(t, login+node.Admin, "same-origin", `{"key":"k"}`), want)
		}
	}
}

func TestBadQuestions(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "")
	waitReady(t, node)
	equal(t, "one from another site's page", post(t, node.Admin, "cross-site", `{"key":"k"}`), http.StatusForbidden)
	for _, question := range []string{"", `{"key":1}`, `{"key":"k","db":-1}`, `{"key":"k","db":60000}`} {
		equal(t, question, post(t, node.Admin, "same-origin", question), http.StatusBadRequest)
	}
}

func post(t *testing.T, addr, site, question string) (code int) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+addr+"/api/key", strings.NewReader(question))
	request.Header.Set("Sec-Fetch-Site", site)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
	return reply.StatusCode
}
