package main

import (
	"net"
	"sync/atomic"
	"time"

	"tiercache/internal/testbed"
)

// A generator plays a script to some servers, and checks every byte of their replies.
type generator struct {
	script  *script
	servers []testbed.Endpoint // the connections are spread over them
	conns   int
	// spin polls instead of sleeping, which spares the server the cost of waking
	// the generator. It needs a core to itself.
	spin bool
}

// A player sends traffic for a while: rate requests a second, or with 0 as many as it can.
type player func(length time.Duration, rate float64) tally

func (g generator) dial(s *scope, i int) net.Conn {
	conn := g.servers[i%len(g.servers)].Dial()
	if reply := conn.Do("PING"); reply.IsError() { // also completes a TLS handshake
		s.Fatalf("PING: %s", reply)
	}
	if g.script.greeting != nil {
		if reply := conn.Do(g.script.greeting...); reply.IsError() {
			s.Fatalf("%s: %s", g.script.greeting, reply)
		}
	}
	return conn.Conn
}

// connectPortably uses a goroutine for each connection. It costs more per
// request than connect, and leaves room for the process's other goroutines.
func (g generator) connectPortably(s *scope) player {
	callers := g.callers(s, func(turn int) (batch, error) { return g.script.batches[turn%len(g.script.batches)], nil })
	return func(length time.Duration, rate float64) tally {
		return callers.play(length, rate/float64(g.script.pipeline))
	}
}

// playOnce sends each of the script's batches once.
func playOnce(s *scope, server testbed.Endpoint, sc *script) {
	g := generator{script: sc, servers: []testbed.Endpoint{server}, conns: 4}
	s.check(g.callers(s, func(turn int) (batch, error) {
		if turn >= len(sc.batches) {
			return batch{}, errFinished
		}
		return sc.batches[turn], nil
	}).play(untilFinished, 0).firstFailure)
}

func (g generator) callers(s *scope, next func(turn int) (batch, error)) crowd {
	var turns atomic.Int64
	return newCrowd(g.conns, func(i int) caller {
		conn, buffer := g.dial(s, i), make([]byte, 64<<10)
		var broken error
		return caller{
			prepare: func() error { return broken },
			call: func() (int, error) {
				b, err := next(int(turns.Add(1) - 1))
				if err != nil {
					return 0, err
				}
				broken = exchange(conn, b, buffer)
				return g.script.pipeline, broken
			},
		}
	})
}

func exchange(conn net.Conn, b batch, buffer []byte) error {
	if err := conn.SetDeadline(time.Now().Add(testbed.Patience)); err != nil {
		return err
	}
	if _, err := conn.Write(b.request); err != nil {
		return err
	}
	for want := b.reply; len(want) > 0; {
		n, err := conn.Read(buffer)
		if err != nil {
			return err
		}
		if want, err = consume(want, buffer[:n]); err != nil {
			return err
		}
	}
	return nil
}
