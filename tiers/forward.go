package tiers

import (
	"errors"
	"slices"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// A client's commands, from the choice of their connection until their replies are out.

// largestHeld is the size past which a forwarded command's reply is streamed.
const largestHeld = 1 << 20

// Why a command has not been sent.
var (
	ErrOutOfTurn    = errors.New("it has to wait for its client's earlier commands")
	ErrNoDescriptor = errors.New("there is no descriptor for its connection")
)

// Do sends a command, or all the parts of one. Each must be given to Finish, in the order of sending.
func (c *Client) Do(done Notifier, parts ...*Command) error {
	if sole := parts[0]; len(parts) == 1 {
		sole.Large = sole.Large || len(sole.Wire) >= upstream.LargeRequest || c.t.largeReplies.any() && c.t.largeReplies.has(c.t.hashOfStart(sole))
		sole.Large = sole.Large && !sole.needsReplica()
	}
	if err := c.Reserve(parts...); err != nil {
		return err
	}
	for _, part := range parts {
		c.Send(part, done)
	}
	return nil
}

// Reserve is the first half of Do: it sets each part's Ticket.
func (c *Client) Reserve(parts ...*Command) error {
	if slices.ContainsFunc(parts, func(part *Command) bool { return !c.MayPass(&part.Need) }) {
		return ErrOutOfTurn
	}
	for _, part := range parts {
		var ok bool
		if part.Ticket, ok = c.Take(&part.Need); !ok {
			return ErrNoDescriptor
		}
	}
	return nil
}

// Send is the second half.
func (c *Client) Send(cmd *Command, done Notifier) {
	if c.t.awaitFills(cmd.Writes...); cmd.ListsKeys {
		c.t.awaitAllFills()
	}
	cmd.written.Any = cmd.Flush || cmd.Undeclared || cmd.Hands != nil && !cmd.ReadOnly // the reads behind a lock follow it to the master
	for _, key := range cmd.Writes[:min(len(cmd.Writes), route.MostCounted+1)] {
		cmd.written.Add(c.t.L1.Hash(key))
	}
	c.BeginWriting(&cmd.written)
	switch {
	case cmd.Value != nil:
		c.sets = append(c.sets, cmd)
	case cmd.Undeclared:
		for _, set := range c.sets {
			if !set.Done() {
				cmd.earlierSets = append(cmd.earlierSets, set.Writes[0])
			}
		}
		c.sets, c.setsDone = nil, 0
	}
	if len(cmd.Wire) > quota.Free {
		c.account.Charge(len(cmd.Wire))
	}
	if cmd.AsUser() { // it may wait for its fences
		c.End()
	}
	if cmd.Nearby != nil && cmd.OutOfLine() {
		cmd.goNearby()
	}
	cmd.host = c.caller.host
	c.t.forward(cmd, c.account, done)
}

// Finish follows a command's reply. spoiled says that its connection is not as it was.
func (c *Client) Finish(cmd *Command, spoiled bool) {
	c.EndWriting(&cmd.written)
	c.Release(cmd.Ticket, spoiled)
	if c.setsDone < len(c.sets) && c.sets[c.setsDone] == cmd {
		if c.setsDone++; c.setsDone*2 >= len(c.sets) {
			c.sets, c.setsDone = slices.Delete(c.sets, 0, c.setsDone), 0
		}
	}
}

// Stream reads a string that is too large to hold, on a connection of its own and out of turn.
// The Result's Rest is valid until release, which must be called unless there is an error.
func (c *Client) Stream(key local.Key, proto resp.Protocol, account *quota.Account) (_ Result, release func(spoiled bool), _ error) {
	own := route.New(c.conns)
	get := &Command{Request: Request{
		Need: route.Need{Place: c.t.Redis.PlaceOf(key.Name()), DB: key.DB(), Proto: proto, Kind: route.Exclusive},
		Wire: resp.AppendCommand(nil, "GET", key.Name()), Count: 1, Changes: Changes{ReadOnly: true},
	}}
	var ok bool
	if get.Ticket, ok = own.Take(&get.Need); !ok {
		return Result{}, nil, ErrNoDescriptor
	}
	if get.Nearby = c.t.nearby(key); get.needsReplica() {
		get.goNearby()
	}
	var answered WaitGroup
	answered.Add(1)
	c.End()
	c.t.forward(get, account, &answered)
	answered.Wait()
	return get.Result, func(spoiled bool) { own.Release(get.Ticket, spoiled || get.Failed) }, nil
}

// connections are Redis's.
type connections struct{ permit Permit }

func (connections) Shared(n *route.Need, writes bool) upstream.Sender {
	return n.Master.Link(n.DB).Shared(n.Proto, writes)
}

func (c connections) Borrow(n *route.Need) (loan route.Loan) {
	c.permit(func() { loan = n.Master.BorrowAs(n.As, n.DB, n.Proto, n.Kind == route.Blocking, n.Since) })
	return loan
}
