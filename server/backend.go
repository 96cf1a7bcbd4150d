package server

import (
	"fmt"
	"strings"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// backend answers what neither the node nor a copy can: Redis, or with no upstream the node's own memory.
type backend interface {
	// lookUp describes a command that the table does not, or returns the error reply.
	lookUp(s *session, args [][]byte) (*upstream.Spec, []byte)
	// queues returns why the command cannot be part of a transaction, or nil.
	queues(s *session, r *request) (refusal []byte)
	run(s *session, r *request) outcome
	// readPlain answers a read of one plain key that has no usable copy.
	readPlain(s *session, r *request) outcome
	// readForReply answers one whose reply may be kept.
	readForReply(s *session, r *request, q value.Question) outcome
	takesUploads() bool
	// info is its sections of INFO, of those that were asked for or more; nil if they cannot be had quickly.
	info(asked []string) []section
	// ownInfo is the sections that the node adds for it, and state is its tiercache_upstream.
	ownInfo() []section
	state() string
}

func newBackend(cfg *conf.Config, t *tiers.Tiers) backend {
	if cfg.Upstream == nil {
		return noUpstream{t}
	}
	return redisBackend{t}
}

type redisBackend struct{ tiers *tiers.Tiers }

func (redisBackend) takesUploads() bool                   { return true }
func (redisBackend) queues(s *session, r *request) []byte { return keylessRefusal(s, r) }

func (b redisBackend) state() string {
	if b.tiers.RedisUp() {
		return "up"
	}
	return "down"
}

// lookUp finds a command in Redis's own list.
func (b redisBackend) lookUp(s *session, args [][]byte) (*upstream.Spec, []byte) {
	catalog := b.tiers.Redis.Catalog()
	switch {
	case catalog == nil:
		if spec := presumedSpec(s, args[0]); spec != nil {
			return spec, nil
		}
		return nil, tiers.ErrNotApplied
	case catalog.Empty():
		return nil, resp.Error("ERR Redis denies COMMAND to tiercache, which needs it to forward this command")
	}
	var space [32]byte
	if spec := catalog.All()[string(lower(space[:0], args[0]))]; spec != nil {
		return spec, nil
	}
	s.cache.End()
	if spec := b.tiers.Redis.Renamed(catalog, args[0]); spec != nil {
		return spec, nil
	}
	var rest strings.Builder
	for _, arg := range args[1:] {
		if rest.Len() >= 128 {
			break
		}
		fmt.Fprintf(&rest, "'%s' ", clip(arg, 128-rest.Len()))
	}
	return nil, resp.Error(fmt.Sprintf("ERR unknown command '%s', with args beginning with: %s", clip(args[0], 128), &rest))
}

type noUpstream struct{ tiers *tiers.Tiers }

func (noUpstream) takesUploads() bool                       { return false }
func (noUpstream) state() string                            { return "none" }
func (noUpstream) readPlain(s *session, r *request) outcome { return startRead(s, r, r.read, nil) }

func (noUpstream) lookUp(_ *session, args [][]byte) (*upstream.Spec, []byte) {
	return nil, needsUpstream(args[0])
}

func (noUpstream) queues(_ *session, r *request) []byte {
	if r.read == nil {
		return needsUpstream(r.args[0])
	}
	return nil
}

func (noUpstream) run(s *session, r *request) outcome {
	if r.read != nil {
		return startRead(s, r, r.read, nil)
	}
	switch _, refusal := loaderKeys(s, s.db, r); {
	case r.alone == nil:
		return s.reply(needsUpstream(r.args[0]))
	case refusal != nil:
		return s.reply(refusal)
	case r.isComputedGetEx(s) && r.asGet() != nil && !s.tiers.HasCopy(local.KeyOf(s.db, r.args[1])):
		return readCached(s, r.asGet())
	case !s.out.Settled() || overtakesReadAlone(s, r):
		return wait
	}
	r.args = adjustTTL(s, s.db, r)
	defer s.cache.End()
	return s.reply(runAlone(s, r))
}

func needsUpstream(name []byte) []byte {
	return resp.Error(fmt.Sprintf("ERR '%s' needs an upstream Redis, and this node has none", clip(name, 128)))
}
