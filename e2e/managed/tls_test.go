package managed_test

import (
	"os"
	"testing"

	"tiercache/internal/testbed"
)

func TestCertificateThatDoesNotCoverTheAnnouncedAddress(t *testing.T) {
	t.Parallel()
	certs := testbed.NewCertsByName(t)
	master := testbed.StartRedisCluster(t, 1, 0, testbed.TLS(certs), testbed.Args("--cluster-announce-ip", "127.0.0.1")).Masters[0]
	with := func(tls string) string {
		return config("cluster: {addrs: ['localhost:%d']}, tls: {%s}", master.Port, tls)
	}
	expectCheck(t, with(""), false, "upstream.tls.ca", "insecure_skip_verify")
	expectCheck(t, with("ca: "+certs.CA), false, "upstream.tls.server_name to a name that the certificate covers (localhost)")
	expectCheck(t, with("server_name: other.test, ca: "+certs.CA), false, "upstream.tls.server_name")
	for _, tls := range []string{"server_name: localhost, ca: " + certs.CA, "insecure_skip_verify: true"} {
		expectCheck(t, with(tls), true)
		node := testbed.StartNode(t, with(tls))
		expect(t, node, "SET k v", "OK")
		expect(t, node, "BLPOP q 0.01", "")
		testbed.Eventually(t, "a fresh copy", func() bool { return node.Do("GET", "k").String() == "v" && isFresh(node, "k") })
	}
}

func TestReloadReadsTheAuthorityAgain(t *testing.T) {
	t.Parallel()
	certs, trusted := testbed.NewCerts(t), testbed.NewCerts(t).CA
	settings := config("url: %s, tls: {ca: %s}", testbed.StartRedis(t, testbed.TLS(certs)).URL(), trusted)
	node := testbed.StartNode(t, settings)
	node.WaitLog("certificate")
	if err := os.Rename(certs.CA, trusted); err != nil {
		t.Fatal(err)
	}
	node.Reload(settings)
	await(t, node, "SET k v", "OK")
}

func TestURLAsAHostHandsItOut(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.TLS(testbed.NewCerts(t)), testbed.Password("secret"))
	settings := config("url: 'valkeys://:secret@localhost:%d/3?ssl_cert_reqs=none&family=4&protocol=3'", redis.Port) + patterns(t)
	expectCheck(t, settings, true, "names database 3", "has database 3")
	client, direct := testbed.StartNode(t, settings, testbed.Password("secret")).Dial(), redis.Dial()
	expect(t, client, "GET name:a", "")
	for _, conn := range []*testbed.Conn{client, direct} {
		expect(t, conn, "SELECT 3", "OK")
		expect(t, conn, "GET name:a", "row a")
	}
}
