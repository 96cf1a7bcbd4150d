package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// CLUSTER on cluster_mode's port. Its subcommands are no rows of the table, since the ordinary port refuses them all alike.

type clusterSubcommand struct {
	arity  int
	answer func(*session, *request) []byte
}

var (
	emptyArray = []byte("*0\r\n")

	clusterSubcommands = map[string]clusterSubcommand{
		"slots":                 {2, clusterSlots},
		"shards":                {2, clusterShards},
		"nodes":                 {2, clusterNodes},
		"info":                  {2, clusterInfo},
		"myid":                  {2, clusterMyID},
		"myshardid":             {2, clusterMyShardID},
		"keyslot":               {3, func(_ *session, r *request) []byte { return resp.Int(int64(upstream.Slot(view(r.args[2])))) }},
		"links":                 {2, always(emptyArray)},
		"replicas":              {3, aboutNode(emptyArray)},
		"slaves":                {3, aboutNode(emptyArray)},
		"count-failure-reports": {3, aboutNode(resp.Int(0))},
	}

	clusterChanges = strings.Fields(`addslots addslotsrange bumpepoch delslots delslotsrange failover flushslots forget meet
		migration migrateslots replicate reset saveconfig set-config-epoch setslot`)
)

func clusterCommand(s *session, r *request) []byte {
	name := string(lower(nil, r.args[1]))
	switch sub, known := clusterSubcommands[name]; {
	case known && len(r.args) != sub.arity:
		return wrongArity("cluster|" + name)
	case known:
		return sub.answer(s, r)
	case name == "help":
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(clusterSubcommands)) {
			lines = append(lines, "CLUSTER "+strings.ToUpper(name))
		}
		return resp.AppendCommand(nil, lines...)
	case name == "countkeysinslot" || name == "getkeysinslot":
		return refused("cluster|"+name, "the node keeps no index of keys by slot; use SCAN")
	case slices.Contains(clusterChanges, name):
		return refused("cluster|"+name, "the nodes share the slots among themselves")
	}
	return resp.Error(fmt.Sprintf("ERR unknown subcommand '%s'. Try CLUSTER HELP.", clip(r.args[1], 128)))
}
