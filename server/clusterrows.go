package server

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

// rowOnClusterPort is the row that serves a command on cluster_mode's port.
func rowOnClusterPort(r *request) *command { return r.command }
