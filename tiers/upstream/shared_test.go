package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"tiercache/conf"
	"tiercache/internal/quota"
	"tiercache/internal/resp"
)

const testLargest = 64 << 10

// bulk is a reply of exactly size bytes.
func bulk(size int) string {
	n := size - len("$\r\n\r\n") - len(fmt.Sprint(size))
	return fmt.Sprintf("$%0*d\r\n%s\r\n", len(fmt.Sprint(size)), n, strings.Repeat("x", n))
}

func streamed(pool *quota.Pool) Call {
	return Call{Largest: testLargest, Streams: true, Account: pool.NewAccount()}
}

// drain reads a streamed reply to its end.
func drain(a *awaited) (string, error) {
	<-a.done
	var all strings.Builder
	all.Write(a.replies[0])
	_, err := a.call.Rest.WriteTo(&all)
	return all.String(), err
}

func TestAReplyIsHeldUpToItsCallsLargest(t *testing.T) {
	f := newFake(t, conf.Upstream{})
	held := send(f.link(), Call{Largest: testLargest}, "GET a")
	refused := send(f.link(), Call{Largest: testLargest}, "GET b; PTTL b")
	after := send(f.link(), Call{}, "GET c")
	f.expect("a:1 GET a").reply(bulk(testLargest))
	f.expect("a:1 GET b").reply(bulk(testLargest + 1))
	f.expect("a:1 PTTL b").reply(":-1\r\n")
	f.expect("a:1 GET c").reply("+c\r\n")
	f.wantReply(held, bulk(testLargest))
	f.wantReply(after, "+c\r\n")
	if _, err := refused.result(); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte more gave %v", err)
	}
}

func TestAReplyThatItsAccountCannotPayForIsRefused(t *testing.T) {
	f, account := newFake(t, conf.Upstream{}), quota.NewPool(1<<30).NewAccount()
	account.Charge(quota.Share)
	free := send(f.link(), Call{Largest: testLargest, Account: account}, "GET a")
	refused := send(f.link(), Call{Largest: testLargest, Account: account}, "GET b")
	f.expect("a:1 GET a").reply(bulk(quota.Free))
	f.expect("a:1 GET b").reply(bulk(quota.Free + 1))
	f.wantReply(free, bulk(quota.Free))
	if _, err := refused.result(); !errors.Is(err, ErrNoRoom) {
		t.Errorf("got %v", err)
	}
}

func TestReadsBehindALargeReplyAreSentAgain(t *testing.T) {
	f, pool, reply := newFake(t, conf.Upstream{}), quota.NewPool(1<<30), bulk(1<<20)
	reads := f.link().Shared(resp.RESP2, false)
	large, other := send(reads, streamed(pool), "GET large"), send(reads, streamed(pool), "GET other")
	first := f.expect("a:1 GET large")
	_ = first.write(reply[:100])
	f.expect("a:1 GET other").reply("+other\r\n")
	f.wantReply(other, "+other\r\n")

	late := send(reads, streamed(pool), "GET late") // to the connection that has been replaced
	f.expect("a:1 GET late").reply("+late\r\n")
	f.wantReply(late, "+late\r\n")

	go func() { _ = first.write(reply[100:]) }()
	if got, err := drain(large); got != reply || err != nil {
		t.Errorf("got %d bytes, and %v", len(got), err)
	}
	if first.write("+other\r\n") == nil {
		t.Error("the old connection is still read")
	}
}

func TestTheFirstConnectionIsReplacedWithNoOutage(t *testing.T) {
	f := newFake(t, conf.Upstream{})
	link := f.link()
	epoch := link.master.Epoch()
	large, other := send(link, Call{Largest: testLargest}, "GET large"), send(link, Call{}, "GET other")
	_ = f.expect("a:1 GET large").write(fmt.Sprintf("$%d\r\n", longestSkipped))
	f.expect("a:1 GET other").reply("+other\r\n")
	f.wantReply(other, "+other\r\n")
	if _, err := large.result(); !errors.Is(err, ErrTooLarge) || link.Down() || link.master.Epoch() != epoch {
		t.Errorf("got %v, and the link's being down is %v", err, link.Down())
	}
}

func TestAReadIsMovedToASharedConnectionOnlyOnce(t *testing.T) {
	f, pool := newFake(t, conf.Upstream{}), quota.NewPool(1<<30)
	for _, name := range []string{"a", "b", "c", "d"} {
		send(f.link().Shared(resp.RESP2, false), streamed(pool), "GET "+name)
	}
	_ = f.expect("a:1 GET a").write(bulk(1 << 20)[:100])
	_ = f.expect("a:1 GET b").write(bulk(1 << 20)[:100])
	if c, d := <-f.commands, <-f.commands; c.conn == d.conn {
		t.Error("c and d share a connection again")
	}
}

func TestWritesBehindALargeReplyAreAnsweredThoughNobodyReadsIt(t *testing.T) {
	for name, reserve := range map[string]int64{"it is kept": 8 << 20, "there is no room for it": 0} {
		t.Run(name, func(t *testing.T) {
			f, pool, reply := newFake(t, conf.Upstream{}), quota.NewPool(1<<20), bulk(4<<20)
			pool.SetReserve(reserve)
			writes := f.link().Writes()
			large, other := send(writes, streamed(pool), "GETDEL large"), send(writes, streamed(pool), "INCR n")
			first := f.expect("a:1 GETDEL large")
			_ = first.write(reply[:100])
			<-large.done
			next := send(writes, streamed(pool), "INCR n") // its client's order holds
			first.reply(reply[100:])
			for i, call := range []*awaited{other, next} {
				incr := f.expect("a:1 INCR n")
				incr.reply(fmt.Sprintf(":%d\r\n", i))
				if f.wantReply(call, fmt.Sprintf(":%d\r\n", i)); incr.conn != first.conn {
					t.Fatal("a write came on another connection")
				}
			}
			if got, err := drain(large); (err == nil) != (reserve > 0) || !strings.HasPrefix(reply, got) || err == nil && got != reply {
				t.Errorf("got %d bytes, and %v", len(got), err)
			}
		})
	}
}

// meter notes the most that a pool holds while a reply is written to it.
type meter struct {
	pool *quota.Pool
	most int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.most = max(m.most, m.pool.Used())
	return len(p), nil
}

func TestAReplyIsReadOnlyALittleAheadOfItsClient(t *testing.T) {
	f, m, reply := newFake(t, conf.Upstream{}), &meter{pool: quota.NewPool(1 << 30)}, bulk(8<<20)
	large := send(f.link().Writes(), streamed(m.pool), "GETDEL large")
	command := f.expect("a:1 GETDEL large")
	go command.reply(reply)
	for <-large.done; !large.call.Rest.full(); {
		<-large.call.Rest.filled
	}
	if n, err := large.call.Rest.WriteTo(m); err != nil || int(n)+len(large.replies[0]) != len(reply) || m.most > (chunksAhead+2)*chunkSize || m.pool.Used() != 0 {
		t.Errorf("wrote %d bytes and got %v, holding %d at most and %d after", n, err, m.most, m.pool.Used())
	}
}

func TestAReplyThatIsCutShortIsNotTakenForWhole(t *testing.T) {
	f := newFake(t, conf.Upstream{})
	large := send(f.link().Writes(), streamed(quota.NewPool(1<<30)), "GETDEL large")
	command := f.expect("a:1 GETDEL large")
	_ = command.write(bulk(1 << 20)[:1000])
	command.conn.Close()
	if _, err := drain(large); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

func TestTheIdleConnectionThatHasWaitedLongestMakesRoom(t *testing.T) {
	m := newFake(t, conf.Upstream{}).AnyMaster()
	var loans []Private
	for range maxIdle {
		loans = append(loans, m.Borrow(0, resp.RESP2, true, 0))
	}
	last := m.Borrow(0, resp.RESP2, false, 0)
	for _, loan := range loans {
		loan.Return()
	}
	if loans[0].pipe.closed() {
		t.Fatal("one was closed within the bound")
	}
	if last.Return(); !loans[0].pipe.closed() || loans[1].pipe.closed() || m.Borrow(0, resp.RESP2, false, 0) != last {
		t.Error("the last one did not take the first one's place")
	}
}

func TestAMovedCallsWireMayBeReused(t *testing.T) {
	var out outbound
	client, server := net.Pipe()
	short, long := bytes.Repeat([]byte("r"), ShortWire), bytes.Repeat([]byte("l"), ShortWire+1)
	want := slices.Concat(short, long, short)
	for _, wire := range [][]byte{short, long, short} {
		out.add(wire)
	}
	clear(short)
	go func() {
		_ = out.flush(client)
		client.Close()
	}()
	if got, _ := io.ReadAll(server); !bytes.Equal(got, want) {
		t.Error("other bytes were written")
	}
}

func TestWritesKeepToOneSuccessor(t *testing.T) {
	f := newFake(t, conf.Upstream{})
	first := f.link().Writes().(*pipe)
	first.leave()
	first.spent()
	send(first, Call{}, "SET k 1")
	one := f.expect("a:1 SET k 1")
	f.link().Writes().(*pipe).leave()
	send(first, Call{}, "SET k 2")
	one.reply("+OK\r\n")
	if f.expect("a:1 SET k 2").conn != one.conn {
		t.Error("the second write could have overtaken the first")
	}
}

func TestNoOlderConnectionOutlastsAFirstOneThatProvesNothing(t *testing.T) {
	f := newFake(t, conf.Upstream{}) // whose servers do not say who subscribes
	writes, loan := f.link().Writes(), f.AnyMaster().Borrow(0, resp.RESP2, false, 0)
	large := send(f.link(), Call{Largest: testLargest}, "GET large")
	_ = f.expect("a:1 GET large").write(fmt.Sprintf("$%d\r\n", longestSkipped))
	<-large.done
	if loan.Return(); !loan.pipe.closed() || f.link().Writes() == writes {
		t.Error("an older connection is still in use")
	}
}
