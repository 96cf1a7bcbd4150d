package server

import (
	"strings"

	"tiercache/internal/acl"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// command is a row of the table: whatever the node must know of a command beyond what Redis's COMMAND says.
type command struct {
	// name is in lower case, and like "client|id" for a subcommand. A row may list several, with spaces between.
	name string
	// With an arity, the row describes the command in full, so it works before Redis was ever reached.
	arity int
	keys  []upstream.KeySpec
	flags flags

	// At most one of these says how it is answered; with none, the backend runs it.
	answer  func(s *session, r *request) []byte // by the node, at once
	run     func(s *session, r *request) outcome
	read    *cachedRead
	refusal string

	// rows answers it for a loader's collection, as the read of its twin.
	rows *rowsRead
	twin *command

	// remote stands in for plain forwarding, where there is a Redis.
	remote func(s *session, r *request) outcome
	// inMulti answers it in a transaction, where Redis does not see the command.
	inMulti func(s *session, r *request) []byte

	effect tiers.Effect
	// alone runs it on a node with no upstream.
	alone func(s *session, r *request) resp.Value
	// merge lets it be split by slot, or go to every master if it has no keys.
	merge merge
	// stores notes the value that it leaves in L1.
	stores func(f *forwarded, args [][]byte)
	// findKeys stands in for a key specification that Redis cannot give.
	findKeys func(positions []int, args [][]byte) []int
	// alsoWrites names a key that it writes in another database.
	alsoWrites func(args [][]byte) (db int64, name []byte, ok bool)

	// amend changes Redis's reply.
	amend func(s *session, reply resp.Value) resp.Value
	// script gives the command that stands in for it on a Redis that lacks it.
	script func(r *request) [][]byte

	// rights amends what Redis's account of it says that a user needs.
	rights func(asked *acl.Request, args [][]byte)

	// differs says, for the docs, how it differs from Redis's.
	differs string

	own   *upstream.Spec
	index int  // in table
	isSub bool // so that no client can send its name as one word
}

type flags uint32

const (
	readOnly         flags = 1 << iota
	beforeAuth             // it needs no AUTH
	whileSubscribed        // a RESP2 subscriber may send it
	runsInMulti            // it is not queued
	redisRunsInMulti       // the node answers it, except in a transaction
	nodeRunsInMulti        // the node answers it there too
	waits                  // it runs only once the client's earlier commands are answered
	shared                 // it has no keys, yet may use a shared link
	unshared               // it has keys, yet may not
	blocksIfAsked          // it blocks only with BLOCK
	failsFast              // clients send it as they connect, so it does not wait for a Redis that is down
	flushes                // it may change any key
	replaces               // it gives its keys whole new values, so they may be loader keys
	givesTTL               // spread_ttl applies
	loadsFirst             // it loads its loader keys, though it is no read-only command
	loadsNothing           // it does not, though it is one
	namesChannels          // what Redis lists as its keys are none
	readsPatterns          // it reads keys that it names only by BY and GET
	writesAnyway           // Redis flags it read-only, but it changes its keys
	mayRemove              // it may leave a key absent, though it is no delete
	readsList              // such as a blocking move may change
	movesLater             // it may write its second key long after it was sent
	loadsSources           // it loads the loader keys that it only reads
	keepsReply             // its reply depends on its one key alone, and Redis reports whatever changes it
	purges                 // it removes keys that it does not name, and is no flush
	anyMaster              // it has no keys, and one master of a Redis Cluster answers for all
)

// outcome is what a handler has done with a command.
type outcome uint8

const (
	done outcome = iota // its reply is sent, or has its place
	wait                // nothing: it runs again once every earlier one is answered
)

// isOwn reports a command that is neither read from copies nor plainly forwarded.
func (c *command) isOwn() bool { return c.answer != nil || c.run != nil || c.remote != nil }

func (c *command) is(f flags) bool { return c.flags&f != 0 }

var (
	oneKey     = []upstream.KeySpec{{Index: 1, Step: 1}}
	allKeys    = []upstream.KeySpec{{Index: 1, Last: -1, Step: 1}}
	scriptKeys = []upstream.KeySpec{{Index: 2, Counted: true, First: 1, Step: 1}}
	keyPairs   = []upstream.KeySpec{{Index: 1, Last: -1, Step: 2}}

	// ordinary is the row of every command that has none.
	ordinary   command
	commands   map[string]*command
	table      []*command
	getCommand *command
)

func init() {
	commands = make(map[string]*command)
	for _, row := range rows() {
		for name := range strings.FieldsSeq(row.name) {
			cmd := row
			cmd.name, cmd.index, cmd.isSub = name, len(table), strings.Contains(name, "|")
			cmd.complete()
			commands[name], table = &cmd, append(table, &cmd)
		}
	}
	getCommand = commands["get"]
}

func (c *command) complete() {
	if c.refusal != "" {
		c.answer = always(refused(c.name, c.refusal))
	}
	if c.is(nodeRunsInMulti) {
		c.inMulti = c.answer
	}
	if c.read != nil || c.is(keepsReply) {
		c.flags |= readOnly
	}
	if c.arity == 0 {
		return
	}
	c.own = &upstream.Spec{Name: c.name, Arity: c.arity, ReadOnly: c.is(readOnly), Keys: c.keys}
	if c.rows != nil {
		c.twin = &command{name: c.name, flags: readOnly, read: c.rows.cachedRead, own: c.own, index: c.index}
	}
	if container, sub, ok := strings.Cut(c.name, "|"); ok {
		if commands[container] == nil { // the other subcommands are Redis's
			return
		}
		parent := commands[container].own
		if parent.Subcommands == nil {
			parent.Subcommands = make(map[string]*upstream.Spec)
		}
		parent.Subcommands[sub] = c.own
	}
}

func refused(name, why string) []byte {
	return resp.Error("ERR " + strings.ToUpper(strings.ReplaceAll(name, "|", " ")) + " is refused by tiercache: " + why)
}

func always(reply []byte) func(*session, *request) []byte {
	return func(*session, *request) []byte { return reply }
}

// geoKeys finds the key of a GEORADIUS whose options begin at first, and the one that it stores
// in. Redis takes the last STORE or STOREDIST, though its key specification finds the first.
func geoKeys(first int) func([]int, [][]byte) []int {
	return func(positions []int, args [][]byte) []int {
		positions = append(positions, 1)
		source := len(positions)
		for i := first; i+1 < len(args); i++ {
			if isWord(args[i], "STORE") || isWord(args[i], "STOREDIST") {
				i++
				positions = append(positions[:source], i)
			}
		}
		return positions
	}
}

// migrateKeys finds MIGRATE's one key or, if that is empty, those after KEYS.
func migrateKeys(positions []int, args [][]byte) []int {
	if len(args[3]) > 0 {
		return append(positions, 3)
	}
	spec := upstream.Spec{Keys: []upstream.KeySpec{{Keyword: "KEYS", Index: 6, Last: -1, Step: 1}}}
	return spec.AppendKeys(positions, args)
}

func moveWrites(args [][]byte) (int64, []byte, bool) {
	db, ok := integer(args[2])
	return db, args[1], ok
}

func copyWrites(args [][]byte) (db int64, name []byte, ok bool) {
	for i := 3; i+1 < len(args); i++ {
		if isWord(args[i], "DB") {
			db, ok = integer(args[i+1])
		}
	}
	return db, args[2], ok
}
