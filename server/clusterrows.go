package server

import "tiercache/internal/resp"

// clusterRows is the part of the command table that describes the nodes together.
func clusterRows() []command {
	return []command{
		{name: "role", arity: 1, flags: nodeRunsInMulti, answer: always(roleReply), differs: "Always a master with no replicas."},
		{name: "cluster", arity: -2, flags: nodeRunsInMulti, answer: always(errClusterAbsent), differs: "It answers as a standalone Redis does, also before Redis Cluster, except on [`cluster_mode`'s port](cluster-mode.md#commands)."},
		{name: "readonly readwrite asking", arity: 1, flags: nodeRunsInMulti, answer: always(errClusterAbsent)},
		{name: "client|list", arity: -2, flags: nodeRunsInMulti, answer: clientList, differs: "It lists the clients of every node that answers within the timeout, with fewer fields. On `cluster_mode`'s port, only this node's."},
		{name: "client|kill", arity: -3, answer: clientKill, flags: waits, differs: "It closes this node's clients, or with `ID` any that `CLIENT LIST` shows. It has no `MAXAGE`."},
	}
}

// clusterPortRows stand in for the table's on cluster_mode's port. Each changes a copy of its command's row.
var clusterPortRows = map[string]rowChange{
	"cluster":   answeredBy(clusterCommand),
	"readonly":  answeredBy(always(resp.OK)),
	"readwrite": answeredBy(always(resp.OK)),
	"asking":    answeredBy(always(resp.OK)),
	"select":    answeredBy(selectDB), // in a transaction too, where Redis might allow it

	"scan":                 unlessAnotherLists(emptyEnd, scansKeys),
	"keys":                 unlessAnotherLists(emptyArray, listsKeys),
	"dbsize":               unlessAnotherLists(resp.Int(0), countsKeys),
	"pubsub|channels":      amendedBy(shareOfNames, 0),
	"pubsub|shardchannels": amendedBy(shareOfNames, 0),
	"pubsub|numsub":        amendedBy(shareOfSubscribers, 0),
	"pubsub|shardnumsub":   amendedBy(shareOfSubscribers, 0),
	"pubsub|numpat":        unlessAnotherLists(resp.Int(0), countsKeys),
	"function|load":        amendedBy(loadedByAnother, 2),
	"function|delete":      amendedBy(deletedByAnother, 0),
}

type rowChange func(s *session, row *command, args [][]byte)

func answeredBy(answer func(*session, *request) []byte) rowChange {
	return func(_ *session, row *command, _ [][]byte) {
		row.answer, row.inMulti, row.flags = answer, answer, row.flags|nodeRunsInMulti
	}
}

// amendedBy follows the row's own amend. It passes on the argument at a position.
func amendedBy(amend func(s *session, arg string, reply resp.Value) resp.Value, position int) rowChange {
	return func(_ *session, row *command, args [][]byte) {
		first, arg := row.amend, string(args[position])
		row.amend = func(s *session, reply resp.Value) resp.Value {
			if first != nil {
				reply = first(s, reply)
			}
			return amend(s, arg, reply)
		}
	}
}

// rowOnClusterPort is the row that serves a command on cluster_mode's port.
func rowOnClusterPort(s *session, r *request) *command {
	change := clusterPortRows[r.spec.Name]
	if change == nil {
		return r.command
	}
	row := *r.command
	change(s, &row, r.args)
	return &row
}
