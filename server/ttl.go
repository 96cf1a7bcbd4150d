package server

import (
	"slices"
	"strconv"
	"time"

	"tiercache/internal/glob"
	"tiercache/internal/resp"
	"tiercache/tiers"
)

// relativeTTL finds the TTL that a command gives. unitAt is the argument that says
// its unit, which is the command's name or an option; inMillis is what to put there for milliseconds.
func relativeTTL(name string, args [][]byte) (ms int64, at, unitAt int, inMillis string) {
	seconds := false
	switch name {
	case "setex", "psetex":
		at, inMillis, seconds = 2, "PSETEX", name == "setex"
	case "expire", "pexpire":
		at, inMillis, seconds = 2, "PEXPIRE", name == "expire"
	case "set", "getex":
		first := 2
		if name == "set" {
			first = 3
		}
		for i := first; i+1 < len(args) && at == 0; i++ {
			if seconds = isWord(args[i], "EX"); seconds || isWord(args[i], "PX") {
				at, unitAt, inMillis = i+1, i, "PX"
			}
		}
	}
	const longest = 100 * 365 * 24 * 3600 // seconds; Redis judges anything beyond
	n, ok := int64(0), false
	if at > 0 {
		n, ok = integer(args[at])
	}
	switch {
	case !ok || n <= 0 || n > longest*1000 || seconds && n > longest:
		return 0, 0, 0, ""
	case seconds:
		n *= 1000
	}
	return n, at, unitAt, inMillis
}

// adjustTTL returns the arguments to send: with the loader's TTL for a loader
// key that is SET with none, or with a plain key's TTL shortened by spread_ttl.
func adjustTTL(s *session, db int, r *request) [][]byte {
	if !r.is(givesTTL) && r.effect != tiers.SetsTTL {
		return r.args
	}
	name := view(r.args[1])
	if l := s.tiers.LoaderOf(db, name); l != nil {
		if l.Conf.Expires != "" && r.effect == tiers.SetsTTL {
			return onlyShortening(r)
		}
		if r.spec.Name == "set" && len(r.args) == 3 {
			return append(slices.Clip(r.args), []byte("PX"), strconv.AppendInt(nil, tiers.LifeMillis(l), 10))
		}
		return r.args
	}
	for _, spread := range s.tiers.Config().SpreadTTL {
		if !glob.Match(spread.Keys, name) {
			continue
		}
		ms, at, unitAt, inMillis := relativeTTL(r.spec.Name, r.args)
		if ms == 0 {
			break
		}
		args := slices.Clone(r.args)
		args[at] = strconv.AppendInt(nil, spread.Jitter.Shorten(time.Duration(ms)*time.Millisecond).Milliseconds(), 10)
		args[unitAt] = []byte(inMillis)
		return args
	}
	return r.args
}

// onlyShortening keeps EXPIRE and GETEX from taking a value past its end, of which Redis knows nothing.
func onlyShortening(r *request) [][]byte {
	if r.spec.Name == "getex" {
		if r.asGet() == nil { // Redis says what is wrong with it
			return r.args
		}
		return r.args[:2]
	}
	args := slices.Clone(r.args)
	has := func(word string) bool {
		return slices.ContainsFunc(args[3:], func(arg []byte) bool { return isWord(arg, word) })
	}
	switch {
	case has("NX") || has("LT"):
		return args
	case has("GT"): // a loader key has a TTL, so NX sets none
		return append(args[:3], []byte("NX"))
	}
	return append(args, []byte("LT"))
}

// storesSet lets a SET with no option but a TTL leave its value in L1.
func storesSet(f *forwarded, args [][]byte) {
	if len(args) == 3 {
		f.storeArg(2)
	} else if f.TTLMillis, _, _, _ = relativeTTL("set", args); f.TTLMillis > 0 && len(args) == 5 {
		f.Effect = tiers.Expiring
		f.storeArg(2)
	}
}

func storesSetEx(f *forwarded, args [][]byte) {
	name := "setex"
	if len(args[0]) > len(name) {
		name = "psetex"
	}
	if f.TTLMillis, _, _, _ = relativeTTL(name, args); f.TTLMillis > 0 {
		f.storeArg(3)
	}
}

// storeArg takes the value from the request, where it is encoded just as a reply would be.
func (f *forwarded) storeArg(at int) {
	_, rest := resp.Value(f.Wire).Children()
	for range at + 1 {
		f.Value, rest = resp.CutBulk(rest)
	}
}
