package upstream

import (
	"slices"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Read sends call as a read of the key, on the link or on its Nearby.
func (l *Link) Read(via Sender, call *Call, name string, want value.Want) {
	call.Wire, call.Count = l.appendRead(make([]byte, 0, 2*len(name)+48), name, want)
	via.Send(call)
}

func (l *Link) appendRead(wire []byte, name string, want value.Want) (_ []byte, commands int) {
	return value.AppendFetch(wire, name, want, want >= value.WantSmallHash && l.master.redis.FieldsExpire())
}

// FieldsExpire reports that a hash's fields may have TTLs of their own.
func (r *Redis) FieldsExpire() bool { return r.mayHave("hpttl") }

// ShortScores reports a Redis that writes a score with the fewest digits. That came with WAITAOF, in 7.2.
func (r *Redis) ShortScores() bool { return r.mayHave("waitaof") }

func (r *Redis) mayHave(command string) bool {
	catalog := r.Catalog()
	return catalog == nil || catalog.Empty() || catalog.commands[command] != nil
}

// Lookup is one key of a ReadAll.
type Lookup struct {
	Name string
	Want value.Want
	// Largest, unless 0, is as for a Call.
	Largest int
	// Nearby lets a replica answer, which may lack a fill.
	Nearby bool
	// Found stays nil if Redis does not say what it holds.
	Found *Found
	// WrongType says that this is because the key holds no string.
	WrongType bool

	commands int
}

// ReadAll reads keys and waits for them: with untilDead as long as the connection lasts, and otherwise for the timeout.
func (l *Link) ReadAll(lookups []*Lookup, untilDead bool) {
	groups := Group(l.master.redis, lookups, func(k *Lookup) string { return k.Name })
	calls := make([]*awaited, len(groups))
	for i, group := range groups {
		var call Call
		for _, k := range group {
			call.Wire, k.commands = l.appendRead(call.Wire, k.Name, k.Want)
			call.Count, call.Largest = call.Count+k.commands, call.Largest+k.Largest
		}
		calls[i] = begin(l.senderFor(group), call, onStall(!untilDead))
	}
	for i, group := range groups {
		if <-calls[i].done; calls[i].err != nil {
			continue
		}
		replies := calls[i].replies
		for _, k := range group {
			found := calls[i].call.Found(k.Want, replies[:k.commands])
			if k.WrongType = found.Refusal.Code() == "WRONGTYPE"; found.Refusal == nil {
				k.Found = &found
			}
			replies = replies[k.commands:]
		}
	}
}

func (l *Link) senderFor(lookups []*Lookup) Sender {
	if l.master.redis.replica == nil || slices.ContainsFunc(lookups, func(k *Lookup) bool { return !k.Nearby }) {
		return l
	}
	keys := make([]Bucket, len(lookups))
	for i, k := range lookups {
		keys[i] = BucketOf(k.Name)
	}
	return l.Nearby(keys)
}

// Found is what a read found. Its slices alias the replies.
type Found struct {
	value.Fetched
	// Expires counts the TTL from when it was asked for, which errs on the early side.
	Expires local.Time
	// Refusal is Redis's error, if it gave one; the rest is then unset.
	Refusal resp.Value
	// Sent and Detoured are the call's.
	Sent     local.Time
	Detoured bool
}

// Found decodes the replies to a Read.
func (c *Call) Found(want value.Want, replies []resp.Value) Found {
	if at := slices.IndexFunc(replies, resp.Value.IsError); at >= 0 {
		return Found{Refusal: replies[at]}
	}
	found := foundAt(c.Sent, value.Parse(want, replies))
	found.Detoured = c.Detoured
	return found
}

func foundAt(sent local.Time, fetched value.Fetched) Found {
	found := Found{Fetched: fetched, Expires: local.Never, Sent: sent}
	if fetched.TTL != value.NoTTL {
		found.Expires = ExpiryAfter(sent, fetched.TTL)
	}
	return found
}

// ExpiryAfter is the earliest that a key can expire if Redis gave it ms after the given time.
func ExpiryAfter(sent local.Time, ms int64) local.Time {
	const longest = int64(local.Never/2) / int64(time.Millisecond)
	return sent.Add(time.Duration(min(ms, longest)) * time.Millisecond)
}
