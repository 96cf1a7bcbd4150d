package server

import (
	"math"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// The node's own commands.

const hotKeysShown = 20

func (c *conn) explain(r *request) {
	c.out = c.proto.AppendText(c.out, c.tiers.Explain(local.KeyOf(c.db, r.args[2])))
}

// hotKeys lists the most read keys, each as its name, its database and its reads a second.
func (c *conn) hotKeys(*request) {
	keys := c.tiers.L1.Hottest(hotKeysShown)
	c.out = redcon.AppendArray(c.out, len(keys))
	for _, hot := range keys {
		c.out = resp.AppendBulk(redcon.AppendArray(c.out, 3), hot.Key.Name())
		c.sendInt(int64(hot.Key.DB()))
		c.sendInt(int64(math.Ceil(hot.Rate)))
	}
}

func (c *conn) purge(r *request) { c.send(c.tiers.Purge(string(r.args[2]))) }

func (c *conn) tiercacheHelp(*request) {
	c.out = resp.AppendCommand(c.out,
		"TIERCACHE EXPLAIN <key>: the key's loader, SQL and owner, and its copy in each tier.",
		"TIERCACHE HOTKEYS: the most read keys, each with its database and its reads a second.",
		"TIERCACHE PURGE <glob>: removes the matching loader keys from every tier of every node.")
}
