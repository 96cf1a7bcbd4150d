package tiers

import (
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Each key that a client reads is counted once, as its answer is sent: in the stats, in L1's sample, and as a nil.

// nilsPerSecond bounds what a flood of absent keys, answered from copies, costs one client in calls of OnNil.
const nilsPerSecond = 4096

// nilBudget is what is left of that until a time.
type nilBudget struct {
	left  int
	until local.Time
}

func (b *nilBudget) take(now local.Time) bool {
	if now >= b.until {
		*b = nilBudget{nilsPerSecond, now.Add(time.Second)}
	}
	b.left--
	return b.left >= 0
}

// Count records an answer that went to the client.
func (c *Client) Count(a *Answer) {
	if a.Withheld != 0 { // another key has failed its MGET
		return
	}
	c.tally.count(a.loader, a.Origin)
	outcome := local.Found
	if a.Origin != FromL1 {
		outcome = c.noteUncopied(a)
	}
	if weight := c.Draw(); weight > 0 {
		c.Sample(local.Sample{Key: a.Key, Weight: weight, Outcome: outcome}, len(a.Body))
	}
}

// noteUncopied takes any answer but the value in a fresh copy.
func (c *Client) noteUncopied(a *Answer) local.Outcome {
	switch {
	case a.Origin == FromError:
		return local.Failed
	case a.Err == nil && a.Kind == value.Absent:
		if a.loader == 0 && a.Want == value.WantString && (a.Origin != FromAbsent || c.nils.take(c.Now())) {
			c.OnNil(a.Key)
		}
		return local.Missing
	case a.Origin == FromRedis && len(a.Body) > max(c.t.L1.Largest(), local.LeastPassed):
		c.t.L1.Passed(a.Key, value.Size(a.Kind, a.Body))
	}
	return local.Found
}

// CountForwarded records a key's part of the reply to a command that went to Redis.
func (c *Client) CountForwarded(key local.Key, want value.Want, reply resp.Value, failed bool) {
	a := Answer{Key: key, Want: want, Kind: value.Exists, Origin: FromRedis}
	if b := c.t.bindingOf(key); b != nil {
		a.loader = b.number
	}
	if failed || NotTaken(reply) {
		a.Origin = FromError
	} else if outcomeOf(reply) == local.Missing {
		a.Kind = value.Absent
	}
	c.Count(&a)
}

// outcomeOf takes an empty collection for a miss too, since Redis keeps none.
func outcomeOf(reply resp.Value) local.Outcome {
	if kind := reply.Kind(); reply.IsNull() || (kind == '*' || kind == '%' || kind == '~') && reply[1] == '0' {
		return local.Missing
	}
	return local.Found
}
