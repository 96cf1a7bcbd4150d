package server

import (
	"errors"
	"net"
	"time"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/server/netio"
	"tiercache/tiers/local"
)

const (
	// fullInput is how far a connection reads ahead of a command that has to wait.
	fullInput         = 1 << 20
	requestBeforeAuth = 16 << 10
)

// conn is the loop that reads a client's requests and has its session run them.
// Its goroutine does that, or a poller while the goroutine waits, so it needs no lock.
type conn struct {
	session
	parser  resp.Parser
	request request
	held    bool  // that request cannot be uploaded
	paid    int   // for the request that is arriving, by intake
	thaw    int64 // the last that abandoned has looked at
	busy    bool  // the goroutine has left something unfinished, which no poller may touch

	waitsSince local.Time // see noteWait
}

func newConn(srv *Server, id int64, nc *net.TCPConn) *conn {
	c := &conn{busy: true}
	c.srv, c.id, c.tiers, c.proto = srv, id, srv.tiers, resp.RESP2
	c.replies, c.intake = srv.quota.NewAccount(), srv.quota.NewAccount()
	c.identity.identity = identity{since: time.Now(), proto: c.proto}
	logOut(&c.session)
	c.sock = srv.network.Adopt(nc, id, srv.tls.Load(), c)
	c.out.Init(c, c.replies, c.intake, c.sock.Interrupt)
	c.out.Failed = srv.failures.count
	host, _, _ := net.SplitHostPort(c.sock.Remote.String())
	c.cache = c.tiers.NewClient(host, c.replies, srv.withDescriptor)
	c.cache.OnNil = srv.traffic.Missed
	return c
}

func (c *conn) serve() {
	defer c.close()
	for more := c.sock.ShakeHands(); more; more = c.work() {
		c.freeBuffers()
		c.sock.Await()
	}
}

func (c *conn) close() {
	c.reset()
	c.cache.Close()
	c.replies.Close()
	c.intake.Close()
	c.srv.forget(&c.client)
	c.sock.Close(c.out.Closing() && c.fate.Load() == open)
}

// freeBuffers gives the buffers back if they are empty, and reports whether both were.
func (c *conn) freeBuffers() bool {
	inputIsEmpty := c.sock.FreeBuffers()
	if inputIsEmpty && c.request.args != nil { // they would pin a large buffer
		if clear(c.parser.Args[:cap(c.parser.Args)]); cap(c.parser.Args) > 256 {
			c.parser.Args, c.request.keys = nil, nil
		}
		c.request.args = nil
	}
	c.busy = !c.out.FreeBuffers() || !inputIsEmpty
	return !c.busy
}

// work runs what has arrived and writes what is ready. It returns once there is
// nothing to do but wait for input or for an interruption; false if the connection is over.
func (c *conn) work() bool {
	c.busy = true
	for c.out.Attend(false); ; {
		c.out.Collect()
		c.execute()
		fate := c.fate.Load()
		if fate == finishing {
			if c.out.EndWaits(); !c.sock.Ended() {
				c.sock.ReceiveLast()
				continue
			}
		}
		ending := c.sock.Ended() || c.out.Closing() || fate != open
		waiting := !c.out.Empty()
		leavesBlocked := ending && c.blocked.Load() != nil && !c.out.HeadReady()
		switch {
		case leavesBlocked && fate == finishing && c.unblocksForShutdown():
			continue
		case leavesBlocked || fate == killed:
			c.out.Flush()
			return false
		case !waiting && c.out.Suspended(), waiting && (c.out.HeadReady() || c.out.WaitBriefly()):
			continue
		}
		c.out.Flush()
		switch c.noteWait(waiting); {
		case !waiting && (ending || c.out.Closing()):
			return false
		case !waiting && c.subscriber == nil && c.tracking == nil:
			return true
		case !c.out.Listen() || c.fate.Load() == killed:
		case ending || c.out.Suspended() && len(c.sock.Unread()) > fullInput:
			if !c.awaitNews() {
				return false
			}
		default:
			return true
		}
	}
}

// execute runs the requests that have arrived, until one has to wait.
func (c *conn) execute() {
	c.out.DeliverPushes()
	if followAccess(&c.session); c.abandoned() {
		c.end(killed)
		return
	}
	for c.out.Admits() && len(c.sock.Unread()) > 0 {
		if !followReplyMode(&c.session) {
			c.out.Suspend()
		} else if !c.serveGets(false) && !c.executeOne() {
			break
		}
	}
	if c.count(); c.leases != nil {
		reviewLeases(&c.session)
	}
}

// abandoned reports input that its client gave up while the node was frozen. It has sent those commands to
// another node, and others after them. See TestThawedNodeRunsNothingThatItsClientGaveUp.
func (c *conn) abandoned() bool {
	thaw := c.tiers.Peers.Thaw()
	if thaw == 0 || thaw == c.thaw || len(c.sock.Unread()) == 0 {
		return false
	}
	c.thaw = thaw
	return c.sock.HungUp()
}

func (c *conn) count() {
	if c.cache.End(); c.ran > 0 {
		c.commands.Add(c.ran)
		c.ran = 0
	}
}

// executeOne reports false if no whole request is at hand.
func (c *conn) executeOne() bool {
	n, err := c.parser.Next(c.sock.Unread(), c.requestLimit())
	switch {
	case err != nil:
		c.refuseInput(resp.Error("ERR " + err.Error()))
		return false
	case n == 0:
		return c.makeRoom()
	case len(c.parser.Args) == 0:
		c.consume(n, done)
	default:
		c.request.args = c.parser.Args
		c.consume(n, dispatch(&c.session, &c.request))
	}
	return true
}

func (c *conn) requestLimit() int {
	if c.access.authed {
		return int(c.tiers.Config().Limits.MaxRequest)
	}
	return requestBeforeAuth
}

// refuseInput ends a connection whose input cannot be followed.
func (c *conn) refuseInput(reply []byte) {
	c.out.Send(reply)
	c.out.Close()
}

// consume ends the command at hand, unless it is to be tried again.
func (c *conn) consume(n int, result outcome) {
	if result == wait {
		c.out.Suspend()
		return
	}
	c.sock.Consume(n)
	if c.ran++; c.paid > 0 {
		c.intake.Release(c.paid)
		c.paid, c.held = 0, false
	}
}

var errNoMemory = resp.Error("OOM the node holds too many large requests that it cannot pass on in parts: see limits.max_request")

// makeRoom pays for the part of a request that has arrived, or else passes
// the request on as it arrives. It reports whether it has done that.
func (c *conn) makeRoom() (uploaded bool) {
	due := len(c.sock.Unread()) - c.paid
	if c.paid+due < quota.Floor/2 || c.sock.Ended() {
		return false
	}
	if c.parser.Need() > quota.Share || !c.intake.Admit(due) {
		if u := c.planUpload(); u != nil {
			result := u.run(c.requestLimit())
			if c.consume(0, result); result == done {
				c.parser.Abandon()
			}
			return true
		}
		if c.held = true; !c.intake.Insist(due) {
			c.refuseInput(errNoMemory)
			return false
		}
	}
	c.paid += due
	return false
}

// Write is how the reply queue reaches the client. If that fails, the connection is over.
func (c *conn) Write(p []byte) (int, error) {
	c.cache.End() // it may take long
	n, err := c.sock.Write(p)
	if errors.Is(err, netio.ErrStuck) {
		c.srv.evicted(&c.client, err.Error())
	}
	if err != nil {
		c.end(killed)
	}
	return n, err
}

// Trusted reports a client that has logged in.
func (c *conn) Trusted() bool { return c.access.authed }
