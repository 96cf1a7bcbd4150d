package tiers

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"tiercache/internal/testbed"
)

// serveNames gives every name the first count addresses of loopback. It replaces
// the process's resolver, so the test must not be parallel.
func serveNames(t *testing.T, count *atomic.Int32) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Authoritative = true
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			for i := range byte(count.Load()) {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: net.IPv4(127, 0, 0, i+1)})
			}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	system := net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", conn.LocalAddr().String())
	}}
	t.Cleanup(func() {
		net.DefaultResolver = system
		conn.Close()
	})
}

func TestStartingNodeLeavesAShareForEachAddressOfASeed(t *testing.T) {
	var addresses atomic.Int32
	addresses.Store(3)
	serveNames(t, &addresses)
	self := testbed.FreeClusterAddr(t)
	_, port, _ := net.SplitHostPort(self)
	n := &node{t: t}
	n.build(fmt.Appendf(nil, `
upstream: {url: %q}
cluster: {listen: %q, join: ["nodes.test:%s"], secret: %s}
databases: {shop: {url: %q, max_concurrency: 30}}
loaders: {one: {key: one, query: SELECT 1 AS one}}
`, testbed.StartRedis(t).URL(), self, port, testbed.ClusterSecret, testbed.Postgres(t).URL))
	n.start()

	slots := func() int { return n.Loaders().Databases()[0].Stats().Slots }
	if got := slots(); got != 10 {
		t.Fatalf("the node starts with %d slots, want a third of 30", got)
	}
	addresses.Store(5)
	testbed.Eventually(t, "the node counts the addresses that the name has gained", func() bool { return slots() == 6 })
}
