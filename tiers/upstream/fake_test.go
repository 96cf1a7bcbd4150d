package upstream

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/tiers/local"
)

// fake is an upstream whose servers the test plays, over connections in memory. No time limit is ever reached.
type fake struct {
	*Redis
	t        *testing.T
	commands chan command
}

// command is one that has reached a server, which reads on but answers nothing else until the test has answered it.
type command struct {
	addr, text string
	conn       net.Conn
	answered   chan struct{}
}

type noEvents struct{}

func (noEvents) Changed(int, []byte) {}
func (noEvents) Flushed()            {}
func (noEvents) Unheard(string)      {}
func (noEvents) Notice([]byte)       {}
func (noEvents) Down()               {}
func (noEvents) Up(bool)             {}
func (noEvents) Delivered()          {}

// newFake has one master, a:1, which holds every slot.
func newFake(t *testing.T, cfg conf.Upstream) *fake {
	t.Parallel()
	cfg.Timeout = time.Hour
	if cfg.DeadAfter == 0 {
		cfg.DeadAfter = time.Hour
	}
	cache := local.New(conf.L1{Memory: 1 << 20})
	r, _ := New(&cfg, cache, noEvents{}, slog.New(slog.DiscardHandler))
	f := &fake{r, t, make(chan command)}
	r.dialer = f
	r.routes.Store(&routes{})
	r.setRoutes(soleMaster("a:1"))
	r.Changed.Await(t.Context(), func() bool { return r.Catalog() != nil })
	t.Cleanup(func() {
		r.Close()
		cache.Close()
	})
	return f
}

func (f *fake) DialContext(_ context.Context, _, addr string) (net.Conn, error) {
	client, server := net.Pipe()
	arrived := make(chan string, 1<<12)
	go readCommands(server, arrived)
	go func() {
		for text := range arrived {
			switch name, _, _ := strings.Cut(text, " "); name {
			case "HELLO", "PING", "CONFIG", "COMMAND", "SUBSCRIBE", "SSUBSCRIBE", "PUBSUB", "EVAL_RO":
				_, _ = io.WriteString(server, "*0\r\n")
			default:
				c := command{addr, text, server, make(chan struct{})}
				select {
				case f.commands <- c:
					<-c.answered
				case <-f.ctx.Done():
				}
			}
		}
	}()
	return client, nil
}

func readCommands(conn net.Conn, into chan<- string) {
	defer close(into)
	var input []byte
	for buf := make([]byte, 1<<16); ; {
		n, err := conn.Read(buf)
		if input = append(input, buf[:n]...); err != nil {
			return
		}
		for {
			request, rest, err := resp.ParseValue(input)
			if err != nil {
				break
			}
			var words []string
			for _, word := range request.Elements() {
				words = append(words, word.String())
			}
			into <- strings.Join(words, " ")
			input = rest
		}
	}
}

// expect takes the next command, which is like "a:1 GET k".
func (f *fake) expect(want string) command {
	f.t.Helper()
	var c command
	select {
	case c = <-f.commands:
	case <-time.After(testbed.Patience):
	}
	if got := c.addr + " " + c.text; got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
	return c
}

// write returns once the node has read the bytes, or has closed the connection.
func (c command) write(bytes string) error {
	_, err := io.WriteString(c.conn, bytes)
	return err
}

func (c command) reply(encoded string) {
	_ = c.write(encoded)
	close(c.answered)
}

func (f *fake) link() *Link { return f.AnyMaster().Link(0) }

// send begins a call of commands such as "GET a; GET b".
func send(via Sender, call Call, commands string) *awaited {
	for text := range strings.SplitSeq(commands, ";") {
		call.Wire, call.Count = resp.AppendCommand(call.Wire, strings.Fields(text)...), call.Count+1
	}
	return begin(via, call, keepWaiting)
}

// wantReply compares the call's last reply, as encoded.
func (f *fake) wantReply(a *awaited, want string) {
	f.t.Helper()
	if <-a.done; a.err != nil || string(a.replies[len(a.replies)-1]) != want {
		f.t.Fatalf("got %.60q, %v; want %.60q", a.replies, a.err, want)
	}
}
