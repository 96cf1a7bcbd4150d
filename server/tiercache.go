package server

import (
	"context"
	"math"
	"slices"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// The node's own commands.

const hotKeysShown = 20

func explain(s *session, r *request) []byte {
	return s.proto.AppendText(nil, s.tiers.Explain(local.KeyOf(s.db, r.args[2])))
}

func verify(s *session, r *request) []byte {
	verification, err := s.tiers.Verify(context.Background(), local.KeyOf(s.db, r.args[2]))
	if err != nil {
		return resp.Error(err.Error())
	}
	return s.proto.AppendText(nil, verification.String())
}

// hotKeys lists the most read keys, each as its name, its database and its reads a second.
func hotKeys(s *session, _ *request) []byte {
	keys := slices.DeleteFunc(s.tiers.L1.Hottest(hotKeysShown), func(hot local.HotKey) bool { return !s.access.restricted.mayRead(hot.Key.Name()) })
	out := redcon.AppendArray(nil, len(keys))
	for _, hot := range keys {
		out = resp.AppendBulk(redcon.AppendArray(out, 3), hot.Key.Name())
		out = redcon.AppendInt(redcon.AppendInt(out, int64(hot.Key.DB())), int64(math.Ceil(hot.Rate)))
	}
	return out
}

func purge(s *session, r *request) []byte { return s.tiers.Purge(string(r.args[2])) }

func tiercacheHelp(*session, *request) []byte {
	return resp.AppendCommand(nil,
		"TIERCACHE EXPLAIN <key>: the key's loader, SQL and owner, and its copy in each tier.",
		"TIERCACHE VERIFY <key>: whether each node's copy of a loader key, and Redis's value, are the same as in SQL.",
		"TIERCACHE HOTKEYS: the most read keys, each with its database and its reads a second.",
		"TIERCACHE PATTERNS: the patterns of plain keys in the cluster's traffic, and which of them to list as computed.",
		"TIERCACHE PURGE <glob>: removes the matching loader and computed keys from every tier of every node.",
		"TIERCACHE REGION <sender> ...: another region's deletes and purges, which its nodes send.")
}
