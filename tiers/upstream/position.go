package upstream

import (
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

var replicationInfo = resp.AppendCommand(nil, "INFO", "replication")

// Position is a point in a master's history. Its replicas count the same, also down a chain. The zero value is unknown.
type Position struct {
	ID     string
	Offset int
}

// Known reports that it is not the zero value.
func (p Position) Known() bool { return p.ID != "" }

// Includes reports that a server at p has every write that one at other has.
func (p Position) Includes(other Position) bool {
	return p.Known() && p.ID == other.ID && p.Offset >= other.Offset
}

// replication is what a server says of itself in INFO.
type replication struct {
	Position
	isMaster, linked, syncing bool
	// emptied is a replica that has begun to load a snapshot, or has just started. If a load fails, it still shows its old position.
	emptied bool
	// refusal is its error reply; the rest is then unset.
	refusal string

	asked  local.Time
	server string // see pipe.runID
}

// shows reports a replica that has every write up to a position. See TestReplicaThatAFailedSyncHasEmptiedIsNotRead.
func (r *replication) shows(at Position) bool { return !r.isMaster && !r.emptied && r.Includes(at) }

func parseReplication(reply resp.Value) replication {
	if reply.IsError() {
		return replication{refusal: reply.String()}
	}
	info := reply.String()
	said := replication{
		Position: Position{infoField(info, "master_replid"), numberAfter(info, "\nmaster_repl_offset:")},
		isMaster: infoField(info, "role") == "master",
		linked:   infoField(info, "master_link_status") == "up",
		syncing:  infoField(info, "master_sync_in_progress") == "1",
		emptied:  infoField(info, "repl_backlog_active") == "0",
	}
	if !said.Known() || infoField(info, "master_repl_offset") == "" {
		return replication{refusal: "the reply has no master_replid or no master_repl_offset"}
	}
	return said
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.Clone(strings.TrimSpace(value))
}

// replicaFault says why a server that says this is not to be read in that master's place, or is empty.
func replicaFault(master, replica replication) string {
	switch {
	case master.refusal != "":
		return "the master does not answer INFO replication: " + master.refusal
	case replica.refusal != "":
		return "it does not answer INFO replication: " + replica.refusal
	case replica.isMaster:
		return "it is a master"
	case replica.syncing:
		return "it is resynchronizing"
	case !replica.linked:
		return "it has lost its master"
	case !master.isMaster:
		return "the upstream is itself a replica"
	case replica.ID != master.ID:
		return "it follows another master"
	}
	return ""
}
