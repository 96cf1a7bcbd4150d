package server

import (
	"bytes"
	"strings"
	"testing"

	"tiercache/internal/resp"
)

func TestWhichRepliesHandSomethingOver(t *testing.T) {
	const entries = "*1 *2 $3 1-0 *2 $1 f $1 v"
	for command, replies := range map[string]struct{ handed, not []string }{
		"lpop q":         {[]string{"$1 0", "$0 ", "*1 $1 a"}, []string{"$-1", "*-1", "_", "*0"}},
		"spop q 2":       {[]string{"~1 $1 a"}, []string{"~0"}},
		"hsetnx k f v":   {[]string{":1"}, []string{":0"}},
		"set k v nx":     {[]string{"+OK"}, []string{"$-1", "_"}},
		"set k v GET NX": {[]string{"$-1", "_"}, []string{"$1 a"}},
		"set k nx":       {nil, []string{"+OK"}},
		"xautoclaim":     {[]string{"*3 $3 0-0 " + entries + " *0"}, []string{"*3 $3 0-0 *0 *0"}},
		"xreadgroup": {
			[]string{"*2 *2 $1 a *0 *2 $1 b " + entries, "%2 $1 a *0 $1 b " + entries},
			[]string{"*-1", "_", "*1 *2 $1 a *0", "%1 $1 a *0"},
		},
	} {
		args := bytes.Fields([]byte(command))
		hands := handingOf(string(args[0]), args)
		for want, replies := range map[bool][]string{true: replies.handed, false: append(replies.not, "-WRONGTYPE")} {
			for _, reply := range replies {
				if got := hands != nil && hands(resp.Value(strings.ReplaceAll(reply+" ", " ", "\r\n"))); got != want {
					t.Errorf("%s, answered %s: got %v", command, reply, got)
				}
			}
		}
	}
}
