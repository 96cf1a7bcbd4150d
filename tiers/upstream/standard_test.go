package upstream

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

var standardFrom = flag.String("standard-from", "", "rewrite standard.json from the servers at these addresses, of which the first counts most")

func commandsOf(t *testing.T, addr string) resp.Value {
	return testbed.Dial(t, addr).Do("COMMAND")
}

func rewriteStandard(t *testing.T, addrs []string) {
	lines := map[string][]byte{}
	for _, addr := range slices.Backward(addrs) {
		for _, spec := range parseCatalog(commandsOf(t, addr)).WithSubcommands() {
			if line, err := json.Marshal(spec); err != nil {
				t.Fatal(err)
			} else if !spec.Foreign {
				lines[spec.Name] = line
			}
		}
	}
	var list [][]byte
	for _, name := range slices.Sorted(maps.Keys(lines)) {
		list = append(list, lines[name])
	}
	if err := os.WriteFile("standard.json", slices.Concat([]byte("[\n"), bytes.Join(list, []byte(",\n")), []byte("\n]\n")), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestStandardCommandsAreAsRedisDescribesThem(t *testing.T) {
	if *standardFrom != "" {
		rewriteStandard(t, strings.Split(*standardFrom, ","))
		return
	}
	t.Parallel()
	specs := parseCatalog(commandsOf(t, testbed.StartRedis(t).Addr)).WithSubcommands()
	if len(specs) < 300 {
		t.Fatalf("Redis lists only %d commands", len(specs))
	}
	samePlace := func(a, b KeySpec) bool { // what a command needs of its keys has changed between versions
		a.Needs, b.Needs = 0, 0
		return a == b
	}
	for _, want := range specs {
		got := Standard().Lookup(want.Name)
		if !want.Foreign && (got == nil || got.Write != want.Write || !slices.EqualFunc(got.Keys, want.Keys, samePlace)) {
			t.Errorf("standard.json has %+v, and Redis %+v", got, want)
		}
	}
}
