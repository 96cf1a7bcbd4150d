package compat_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// Such a node has never had Redis's COMMAND. TestEveryKeptReplyHasAProof makes these all the reads whose replies are kept.
func TestNodeThatStartedInTheOutageAnswersEveryKeptRead(t *testing.T) {
	t.Parallel()
	var opts []testbed.Option
	if *jsonModule != "" {
		opts = append(opts, testbed.Args("--loadmodule", *jsonModule))
	}
	redis := testbed.StartRedis(t, opts...)
	nodes := testbed.StartCluster(t, 1, upstreamAt(redis.URL()))
	direct, holder := dial(t, redis.Endpoint, resp.RESP2), dial(t, nodes[0].Endpoint, resp.RESP2)
	holder.eventually("TIME", "[*")
	var reads []string
	replies := make(map[string]string)
	for i, p := range proofs {
		onKey := func(text string) []string {
			return lines(regexp.MustCompile(`\bk\b`).ReplaceAllString(text, fmt.Sprint("key:", i)))
		}
		if reads = append(reads, onKey(p.reads)...); strings.HasPrefix(p.setUp, "JSON") && *jsonModule == "" {
			continue
		}
		for _, command := range onKey(p.setUp) {
			direct.do(command)
		}
		for _, read := range onKey(p.reads) {
			replies[read] = show(direct.do(read))
		}
	}
	testbed.Eventually(t, "copies answer every read", func() bool {
		hits := l1Answers(t, nodes[0])
		for read := range replies {
			holder.do(read)
		}
		return l1Answers(t, nodes[0]) == hits+len(replies)
	})
	redis.Kill()
	nodes[0].WaitInfo("tiercache_upstream", "down")
	late := testbed.Join(t, nodes, upstreamAt(redis.URL())+`users: {reader: {password: secret, rules: "~* +@all -@json -@stream"}}`+"\npassword: other\n")
	c := dial(t, late.Endpoint, resp.RESP2)
	c.want("AUTH other", "+OK")
	c.eventually("LLEN key:0", ":4")
	for read, want := range replies {
		c.SendRaw(read + "\r\n") // inline, so that it takes no shortcut for hits
		c.next(want)
	}
	c.want("MULTI", "+OK") // which shows that a read is known, though Redis lacked its module
	for _, read := range reads {
		c.want(read, "+QUEUED")
	}
	c.want("DISCARD", "+OK")
	c.want("XLEN", "-ERR wrong number*")
	c.want("JSON.GET", "-ERR wrong number*")
	c.want("XLEN nobody", "-LOADING*")

	c.want("AUTH reader secret", "+OK")
	c.want("GETBIT key:3 7", ":1")
	c.want("XLEN key:5", "-NOPERM*")
	c.want("MULTI", "+OK")
	c.want("JSON.GET key:7", "-LOADING*")
}
