package server

import (
	"bytes"
	"testing"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/value"
)

// A reload may give the key another format between a command's arrival and its read.
func TestAnotherFormatsAbsentRowIsAnEmptyCollection(t *testing.T) {
	var out bytes.Buffer
	s := &session{proto: resp.RESP2}
	s.out.Init(&out, nil, nil, nil)
	s.out.Attend(false)
	rowsLLen.render(s, []tiers.Answer{{Kind: value.Absent, Body: resp.AppendBulk(nil, "no such row")}}, nil)
	if s.out.Flush(); out.String() != ":0\r\n" {
		t.Fatalf("got %q", &out)
	}
}
