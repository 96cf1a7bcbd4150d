package upstream

import (
	"testing"

	"tiercache/internal/resp"
)

func FuzzReplication(f *testing.F) {
	const info = "# Replication\r\nrole:slave\r\nmaster_link_status:up\r\nslave_repl_offset:9\r\nmaster_replid:abc\r\nmaster_replid2:def\r\n" +
		"master_repl_offset:7\r\nsecond_repl_offset:-1\r\nrepl_backlog_active:1\r\n"
	if said := parseReplication(resp.AppendBulk(nil, info)); said != (replication{Position: Position{"abc", 7}, linked: true}) {
		f.Fatalf("got %+v", said)
	}
	f.Add(info)
	f.Add("\nmaster_replid:\nmaster_repl_offset:99999999999999999999")
	f.Fuzz(func(t *testing.T, info string) {
		said := parseReplication(resp.AppendBulk(nil, info))
		if said.Known() == (said.refusal != "") || said.Offset < 0 || said.shows(Position{}) {
			t.Errorf("got %+v", said)
		}
	})
}
