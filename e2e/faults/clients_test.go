package faults_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// client is one goroutine's connections.
type client struct {
	*workload
	ctx    context.Context
	random *rand.Rand
	conns  [nodeCount]*testbed.Conn
	// The rest is for computed keys.
	from      net.IP            // its address, unless it is the usual one
	heard     [nodeCount]moment // when each connection last worked
	computing []*computation
}

func (c *client) hangUp() {
	for node := range c.conns {
		c.hangUpOn(node)
	}
}

func (c *client) hangUpOn(node int) {
	if conn := c.conns[node]; conn != nil {
		conn.Close()
		c.conns[node] = nil
	}
}

func (c *client) pickNode() int {
	for {
		if node := c.random.IntN(nodeCount); !c.nodes[node].frozen.Load() {
			return node
		}
	}
}

func (c *client) dial(node int) (*testbed.Conn, error) {
	if c.from == nil {
		return c.nodes[node].TryDial()
	}
	dialer := net.Dialer{Timeout: testbed.Patience, LocalAddr: &net.TCPAddr{IP: c.from}}
	conn, err := dialer.Dial("tcp", c.nodes[node].Addr)
	return &testbed.Conn{Conn: conn}, err
}

// connect shakes hands as a client library does.
func (c *client) connect(node int) error {
	if c.conns[node] != nil {
		return nil
	}
	conn, err := c.dial(node)
	if err != nil {
		time.Sleep(20 * time.Millisecond)
		return err
	}
	for _, command := range [][]string{{"HELLO", strconv.Itoa(2 + c.random.IntN(2))}, {"CLIENT", "SETINFO", "LIB-NAME", "faults"}, {"PING"}} {
		if reply, err := conn.Try(command...); err != nil || reply.IsError() {
			conn.Close()
			return fmt.Errorf("%v: %q, %w", command, reply, err)
		}
	}
	c.conns[node], c.heard[node] = conn, now()
	return nil
}

// pipeline passes each command's reply to each, or nil and the error if there is none.
func (c *client) pipeline(node int, commands [][]string, each func(i int, reply resp.Value, err error)) {
	var wire []byte
	for _, command := range commands {
		wire = resp.AppendCommand(wire, command...)
	}
	err := c.connect(node)
	if err == nil {
		err = c.conns[node].TrySendRaw(wire)
	}
	for i := range commands {
		var reply resp.Value
		if err == nil {
			reply, err = c.conns[node].TryReceive(testbed.Patience)
		}
		if each(i, reply, err); err != nil {
			c.hangUpOn(node)
			return
		}
	}
}

// write sends a command that changes k through some node, and passes its outcome
// to record. Now and then a GET follows in the same pipeline, and must see the write.
func (c *client) write(k *key, command []string, record func(reply resp.Value, o outcome)) {
	node := c.pickNode()
	if c.connect(node) != nil {
		record(nil, refused)
		return
	}
	var acknowledged moment
	c.pipeline(node, [][]string{command, k.reads()[0]}[:1+c.random.IntN(4)/3], func(i int, reply resp.Value, _ error) {
		failed := reply == nil || reply.IsError()
		switch {
		case i > 0 && !failed && acknowledged > 0:
			c.check.read(k, read{span: span{acknowledged, now()}, node: node, version: versionOf(reply)})
		case i > 0:
		case reply == nil: // an error says that it was not applied
			record(reply, unknown)
		case failed:
			record(reply, refused)
		default:
			record(reply, applied)
			acknowledged = now()
		}
	})
}

func (c *client) browse(node, depth int) {
	keys := make([]*key, depth)
	for i := range keys {
		keys[i] = c.keys[c.random.IntN(len(c.keys))]
	}
	if c.get(node, keys...); c.random.IntN(200) == 0 {
		c.hangUpOn(node)
	}
}

func (c *client) get(node int, keys ...*key) {
	commands := make([][]string, len(keys))
	for i, k := range keys {
		commands[i] = c.oneOf(k.reads()...)
	}
	reused, began := c.conns[node] != nil, now()
	c.pipeline(node, commands, func(i int, reply resp.Value, err error) {
		r := read{span: span{began, now()}, node: node}
		switch {
		case err != nil && reused && i == 0 && !isTimeout(err):
			c.hangUpOn(node) // it may have been to a process that has since been replaced
			c.get(node, keys...)
			return
		case err != nil:
			r.hungUp, r.failure = true, err.Error()
		case reply.IsError():
			r.failure = reply.String()
		default:
			r.version = versionOf(reply)
		}
		c.check.read(keys[i], r)
	})
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

// versionOf gives what is not a version one that no write has.
func versionOf(reply resp.Value) int64 {
	if elements := reply.Elements(); len(elements) > 0 {
		reply = elements[0]
	}
	if reply.IsNull() || reply.Kind() == '*' {
		return absent
	}
	version, err := strconv.ParseInt(reply.String(), 10, 64)
	if err != nil {
		return absent - 1
	}
	return version
}
