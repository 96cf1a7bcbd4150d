package server

import "tiercache/internal/resp"

// clusterRows is the part of the command table that describes the nodes together.
func clusterRows() []command {
	return []command{
		{name: "role", arity: 1, flags: nodeRunsInMulti, answer: always(roleReply), differs: "Always a master with no replicas."},
		{name: "cluster", arity: -2, flags: nodeRunsInMulti, answer: always(errClusterAbsent), differs: "It answers as a standalone Redis does, also before Redis Cluster."},
		{name: "readonly readwrite asking", arity: 1, flags: nodeRunsInMulti, answer: always(errClusterAbsent)},
		{name: "client|list", arity: -2, flags: nodeRunsInMulti, answer: clientList, differs: "It lists this node's clients, with fewer fields."},
		{name: "client|kill", arity: -3, answer: clientKill, flags: waits, differs: "It closes this node's clients. It has no `MAXAGE`."},
	}
}

// clusterPortRows stand in for the table's on cluster_mode's port. Each changes a copy of its command's row.
var clusterPortRows = map[string]func(*command){
	"cluster":   answeredBy(clusterCommand),
	"readonly":  answeredBy(always(resp.OK)),
	"readwrite": answeredBy(always(resp.OK)),
	"asking":    answeredBy(always(resp.OK)),
	"select":    answeredBy(selectDB), // in a transaction too, where Redis might allow it
}

func answeredBy(answer func(*session, *request) []byte) func(*command) {
	return func(c *command) { c.answer, c.inMulti, c.flags = answer, answer, c.flags|nodeRunsInMulti }
}

// rowOnClusterPort is the row that serves a command on cluster_mode's port.
func rowOnClusterPort(r *request) *command {
	change := clusterPortRows[r.spec.Name]
	if change == nil {
		return r.command
	}
	row := *r.command
	change(&row)
	return &row
}
