package server

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// The string and expiry commands of a node with no upstream.

// update changes a key. change returns the command's reply, and the key's new state if it has one.
func update(s *session, name []byte, change func(old tiers.Stored) (reply resp.Value, next *tiers.Stored)) (reply resp.Value) {
	refusal := s.tiers.Update(local.KeyOf(s.db, name), func(old tiers.Stored) (tiers.Stored, bool) {
		var next *tiers.Stored
		if reply, next = change(old); next == nil {
			return old, false
		}
		return *next, true
	})
	if refusal != nil {
		return refusal
	}
	return reply
}

func valueOrNull(s *session, stored tiers.Stored) resp.Value {
	switch stored.Value.Kind() {
	case 0:
		return s.proto.Null()
	case '$':
		return stored.Value
	}
	return tiers.ErrWrongType
}

// deadline reads the argument of EX, PX, EXAT or PXAT.
func deadline(unit string, arg []byte, command string, mustBePositive bool) (local.Time, resp.Value) {
	n, ok := integer(arg)
	scale := time.Millisecond
	if unit[0] == 'e' {
		scale = time.Second
	}
	// Redis keeps instants as milliseconds in 64 bits.
	latest, perUnit := int64(math.MaxInt64), scale.Milliseconds()
	if !strings.HasSuffix(unit, "at") {
		latest -= time.Now().UnixMilli()
	}
	switch {
	case !ok:
		return 0, errNotInteger
	case n <= 0 && mustBePositive || n > latest/perUnit || n < math.MinInt64/perUnit:
		return 0, resp.Error(fmt.Sprintf("ERR invalid expire time in '%s' command", command))
	}
	limit := int64(local.Never) / 10 * 9 / int64(scale)
	span := time.Duration(min(max(n, 0), limit)) * scale
	if strings.HasSuffix(unit, "at") {
		span = time.Until(time.Unix(0, int64(span)))
	}
	return local.Now().Add(span), nil
}

type setOptions struct {
	nx, xx, get, keepTTL, persist bool
	unit                          string // of ttl; empty if none is given
	ttl                           []byte
	expires                       local.Time // 0 if none is given
}

func parseSetOptions(args [][]byte, command string) (o setOptions, ok bool) {
	for i := 0; i < len(args); i++ {
		switch word := strings.ToLower(string(clip(args[i], 16))); {
		case command == "set" && (word == "nx" && !o.xx || word == "xx" && !o.nx):
			o.nx, o.xx = word == "nx", word == "xx"
		case command == "set" && word == "get":
			o.get = true
		case o.unit == "" && (command == "set" && word == "keepttl" || command == "getex" && word == "persist"):
			o.keepTTL, o.persist = word == "keepttl", word == "persist"
		case !o.keepTTL && !o.persist && (o.unit == "" || o.unit == word) && i+1 < len(args) && slices.Contains([]string{"ex", "px", "exat", "pxat"}, word):
			i++
			o.unit, o.ttl = word, args[i]
		default:
			return o, false
		}
	}
	return o, true
}

// readTTL sets expires.
func (o *setOptions) readTTL(command string) (refusal resp.Value) {
	if o.unit != "" {
		o.expires, refusal = deadline(o.unit, o.ttl, command, true)
	} else if o.persist {
		o.expires = local.Never
	}
	return refusal
}

func set(s *session, name, value []byte, o setOptions) resp.Value {
	return update(s, name, func(old tiers.Stored) (resp.Value, *tiers.Stored) {
		reply, next := resp.Value(resp.OK), &tiers.Stored{Value: resp.AppendBulk(nil, value), Expires: local.Never}
		if o.expires != 0 {
			next.Expires = o.expires
		} else if o.keepTTL && old.Value != nil {
			next.Expires = old.Expires
		}
		if o.nx && old.Value != nil || o.xx && old.Value == nil {
			next = nil
		}
		next, won := fillAlone(s, local.KeyOf(s.db, name), value, o, old, next)
		if !won {
			reply = s.proto.Null()
		}
		if o.get {
			if reply = valueOrNull(s, old); reply.IsError() {
				next = nil
			}
		}
		return reply, next
	})
}

func aloneSet(s *session, r *request) resp.Value {
	o, ok := parseSetOptions(r.args[3:], "set")
	if !ok {
		return errSyntax
	}
	if refusal := o.readTTL("set"); refusal != nil {
		return refusal
	}
	return set(s, r.args[1], r.args[2], o)
}

// unitOf reads the unit from the name of a command such as PSETEX or EXPIREAT, which spread_ttl may have changed.
func unitOf(args [][]byte) string {
	name, unit := strings.ToLower(string(args[0])), "ex"
	if name[0] == 'p' {
		unit = "px"
	}
	if strings.HasSuffix(name, "at") {
		unit += "at"
	}
	return unit
}

func aloneSetEx(s *session, r *request) resp.Value {
	expires, refusal := deadline(unitOf(r.args), r.args[2], r.spec.Name, true)
	if refusal != nil {
		return refusal
	}
	return set(s, r.args[1], r.args[3], setOptions{expires: expires})
}

func aloneSetNX(s *session, r *request) resp.Value {
	switch reply := set(s, r.args[1], r.args[2], setOptions{nx: true}); {
	case reply.IsError():
		return reply
	case reply.IsNull():
		return resp.Int(0)
	}
	return resp.Int(1)
}

func aloneGetSet(s *session, r *request) resp.Value {
	return set(s, r.args[1], r.args[2], setOptions{get: true})
}

func aloneMSet(s *session, r *request) resp.Value {
	if len(r.args)%2 == 0 {
		return wrongArity("mset")
	}
	for _, at := range r.keys {
		if reply := set(s, r.args[at], r.args[at+1], setOptions{}); reply.IsError() {
			return reply
		}
	}
	return resp.OK
}

func aloneGetDel(s *session, r *request) resp.Value {
	return update(s, r.args[1], func(old tiers.Stored) (resp.Value, *tiers.Stored) {
		if reply := valueOrNull(s, old); reply.IsError() {
			return reply, nil
		}
		return valueOrNull(s, old), &tiers.Stored{}
	})
}

func aloneGetEx(s *session, r *request) resp.Value {
	o, ok := parseSetOptions(r.args[2:], "getex")
	if !ok {
		return errSyntax
	}
	answers := readAndWait(s, s.db, r, r.keys, readGet)
	if refusal := o.readTTL("getex"); refusal != nil && answers[0].Kind == value.String {
		return refusal
	}
	if o.expires != 0 {
		update(s, r.args[1], func(old tiers.Stored) (resp.Value, *tiers.Stored) {
			if old.Value.Kind() != '$' {
				return nil, nil
			}
			return nil, &tiers.Stored{Value: old.Value, Expires: o.expires}
		})
	}
	readGet.answer(s, answers, nil)
	return nil
}

func aloneDel(s *session, r *request) resp.Value {
	var deleted int64
	for _, at := range r.keys {
		update(s, r.args[at], func(old tiers.Stored) (resp.Value, *tiers.Stored) {
			if old.Value != nil {
				deleted++
			}
			return nil, &tiers.Stored{}
		})
	}
	return resp.Int(deleted)
}

// edit replaces a string and keeps its TTL.
func edit(s *session, name []byte, change func(old []byte) (reply resp.Value, next []byte)) resp.Value {
	return update(s, name, func(old tiers.Stored) (resp.Value, *tiers.Stored) {
		if old.Value == nil {
			old.Expires = local.Never
		}
		reply, next := change(old.Value.Bytes())
		if reply.IsError() {
			return reply, nil
		}
		return reply, &tiers.Stored{Value: resp.AppendBulk(nil, next), Expires: old.Expires}
	})
}

func aloneIncr(s *session, r *request) resp.Value {
	by, ok := int64(1), true
	if len(r.args) == 3 {
		by, ok = integer(r.args[2])
	}
	if strings.HasPrefix(r.spec.Name, "decr") {
		if ok && by == math.MinInt64 {
			return resp.Error("ERR decrement would overflow")
		}
		by = -by
	}
	return edit(s, r.args[1], func(old []byte) (resp.Value, []byte) {
		n, isNumber := integer(old)
		switch {
		case !ok || old != nil && !isNumber:
			return errNotInteger, nil
		case by > 0 && n > math.MaxInt64-by || by < 0 && n < math.MinInt64-by:
			return resp.Error("ERR increment or decrement would overflow"), nil
		}
		return resp.Int(n + by), strconv.AppendInt(nil, n+by, 10)
	})
}

func aloneAppend(s *session, r *request) resp.Value {
	return edit(s, r.args[1], func(old []byte) (resp.Value, []byte) {
		return resp.Int(int64(len(old) + len(r.args[2]))), slices.Concat(old, r.args[2])
	})
}

// retime gives a key a new expiry if it exists and allowed agrees.
func retime(s *session, name []byte, expires local.Time, allowed func(old local.Time) bool) resp.Value {
	return update(s, name, func(old tiers.Stored) (resp.Value, *tiers.Stored) {
		if old.Value == nil || !allowed(old.Expires) {
			return resp.Int(0), nil
		}
		return resp.Int(1), &tiers.Stored{Value: old.Value, Expires: expires}
	})
}

func aloneExpire(s *session, r *request) resp.Value {
	expires, refusal := deadline(unitOf(r.args), r.args[2], r.spec.Name, false)
	var nx, xx, gt, lt bool
	options := map[string]*bool{"nx": &nx, "xx": &xx, "gt": &gt, "lt": &lt}
	for _, arg := range r.args[3:] {
		option := options[strings.ToLower(string(clip(arg, 16)))]
		if option == nil {
			return resp.Error(fmt.Sprintf("ERR Unsupported option %s", clip(arg, 128)))
		}
		*option = true
	}
	switch {
	case nx && (xx || gt || lt):
		return resp.Error("ERR NX and XX, GT or LT options at the same time are not compatible")
	case gt && lt:
		return resp.Error("ERR GT and LT options at the same time are not compatible")
	case refusal != nil:
		return refusal
	}
	return retime(s, r.args[1], expires, func(old local.Time) bool {
		return (!nx || old == local.Never) && (!xx || old != local.Never) && (!gt || expires > old) && (!lt || expires < old)
	})
}

func alonePersist(s *session, r *request) resp.Value {
	return retime(s, r.args[1], local.Never, func(old local.Time) bool { return old != local.Never })
}

func aloneFlush(s *session, r *request) resp.Value {
	if len(r.args) > 2 || len(r.args) == 2 && !isWord(r.args[1], "SYNC") && !isWord(r.args[1], "ASYNC") {
		return errSyntax
	}
	db := s.db
	if r.spec.Name == "flushall" {
		db = -1
	}
	s.tiers.Flush(db)
	return resp.OK
}

func aloneDBSize(s *session, _ *request) resp.Value { return resp.Int(s.tiers.Size(s.db)) }
