package admin

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"tiercache/internal/testbed"
)

// page is a tab of headless Chromium.
type page struct {
	t   *testing.T
	ctx context.Context
}

func openPage(t *testing.T, url string) page {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	if err := chromedp.Do(ctx, chromedp.Navigate(url)); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	return page{t, ctx}
}

func (p page) eval(expression string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		p.t.Fatal(err)
	}
	return value
}

func (p page) waitText(id, want string) {
	p.t.Helper()
	testbed.Eventually(p.t, fmt.Sprintf("%q in #%s", want, id), func() bool {
		return strings.Contains(p.eval("document.getElementById('"+id+"').textContent"), want)
	})
}

func TestDashboardThroughARedisOutage(t *testing.T) {
	t.Parallel()
	const markup = `<img id="injected" src=x onerror="document.title='run'">`
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, shopConfig(redis, stock(testbed.SQLite(t)))+`    settle: 0s
computed: {pages: {key: "page:<name:text>", settle: 0s}}
regions: {us: {addrs: [`+testbed.StartNode(t, "").Addr+`]}}`)
	node.WaitInfo("tiercache_upstream", "up")
	p := openPage(t, "http://"+node.Admin+"/")
	conn := node.Dial()
	conn.Do("SET", markup, "private-value")
	conn.Do("SET", "page:home", "private-value")
	for range 10 {
		conn.Do("MGET", markup, "product:1", "page:home")
	}
	p.waitText("hottest", markup)
	p.waitText("diagnosis", "All is well")
	p.waitText("loaders", "product:<id:int>")
	p.waitText("computed", "page:<name:text>")
	p.waitText("regions", "usup0")
	p.waitText("biggest", "page:homecomputed: pages")

	redis.Kill()
	p.waitText("diagnosis", "Redis is down: computed keys are read and written in memory")
	p.waitText("parts", "Redisdown")
	equal(t, "a load in the outage", conn.Do("GET", "product:2").String(), "name-2")
	code, _ := get(t, node.Admin, "/readyz")
	equal(t, "readiness in the outage", code, http.StatusOK)
	p.waitText("biggest", markup)
	equal(t, "the key's element", p.eval("document.getElementById('injected')"), "null")
	equal(t, "the title", p.eval("document.title"), "Fault · tiercache")

	redis.Restart()
	p.waitText("diagnosis", "All is well")
	equal(t, "whether the chart has a band", p.eval("document.querySelector('#answers polygon.l1').points.length > 0"), "true")
	equal(t, "requests to elsewhere", p.eval("performance.getEntriesByType('resource').map(r => r.name).filter(n => !n.startsWith(location.origin))"), "")
	_, status := get(t, node.Admin, "/api/status?biggest")
	lacks(t, status+p.eval("document.body.innerHTML"), "private-value", "name-1")

	if err := chromedp.Do(p.ctx, chromedp.EmulateViewport(360, 800)); err != nil {
		t.Fatal(err)
	}
	equal(t, "whether a phone scrolls sideways", p.eval("document.documentElement.scrollWidth > innerWidth"), "false")
	node.Stop()
	p.waitText("diagnosis", "The node does not answer")
}

func TestDashboardRefusesAnotherHostName(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "")
	for path, want := range map[string]int{"/": http.StatusForbidden, "/api/status": http.StatusForbidden, "/metrics": http.StatusOK} {
		request, _ := http.NewRequest(http.MethodGet, "http://"+node.Admin+path, nil)
		request.Host = "other.example"
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		reply.Body.Close()
		equal(t, path, reply.StatusCode, want)
	}
}

func TestSentenceNamesTheTraffic(t *testing.T) {
	t.Parallel()
	config := fmt.Sprintf("databases: {shop: {url: %q, timeout: 10s}}\nloaders:%s", stock(testbed.SQLite(t)).URL, productLoader)
	next := products
	for want, traffic := range map[string]func(*testbed.Conn){
		"A flood of absent keys is hitting loader product": func(c *testbed.Conn) { mget(c, next+1, 200); next += 200 },
		"One hot key, product:7 (of loader product)":       func(c *testbed.Conn) { c.Do(strings.Fields("MGET" + strings.Repeat(" product:7", 500))...) },
		"Mass expiry or a cold cache has loader product":   func(c *testbed.Conn) { mget(c, 1, products) },
	} {
		node := testbed.StartNode(t, config)
		conn := node.Dial()
		waitDiagnosis(t, node.Admin, want, func() { traffic(conn) })
	}
}

func TestSentenceNamesTheDatabase(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	proxy := testbed.StartProxy(t, db.Addr)
	node := testbed.StartNode(t, fmt.Sprintf("databases: {shop: {url: %q, timeout: 500ms, max_qps: 10}}\nloaders:%s", db.URLAt(proxy.Addr), productLoader))
	conn := node.Dial()
	waitDiagnosis(t, node.Admin, "Database shop is over its budget", func() { mget(conn, 1, products) })
	proxy.Cut()
	waitDiagnosis(t, node.Admin, "Database shop is down", func() { mget(conn, products+1, 1) })
}

func TestSentenceNamesTheChangeStream(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, shopConfig(testbed.StartRedis(t), stock(testbed.Postgres(t)))+"    watch: [{table: products, params: {id: id}}]\n")
	waitDiagnosis(t, node.Admin, "The change stream of database shop is down (there is no publication named tiercache), so loader product", nil)
}

func TestSentenceNamesARegionThatIsCutOff(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, `computed: {pages: {key: "page:<name:text>", settle: 0s}}`+"\nregions: {us: {addrs: ["+testbed.FreeAddr(t)+"]}}")
	node.Do("DEL", "page:a", "page:b")
	waitDiagnosis(t, node.Admin, "Region us is cut off (it cannot be reached), so it may serve old values: its backlog is 2", nil)
}

func TestSentenceNamesALaggingNode(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2, fmt.Sprintf("upstream: {url: %q}", testbed.StartRedis(t).URL()))
	nodes[1].Freeze()
	defer nodes[1].Thaw()
	waitDiagnosis(t, nodes[0].Admin, "Node "+nodes[1].ClusterAddr+" is lagging", nil)
}
