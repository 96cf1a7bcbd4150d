package main

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"

	"tiercache/internal/resp"
)

// A workload is traffic on plain keys. Its zero fields are the headline's: GETs
// of 100,000 Zipf keys of 100 bytes, unpipelined, on 50 connections.
type workload struct {
	command           command
	collection        *collection // in place of command
	keys, size        int
	conns, pipeline   int
	uniform           bool
	resp3, tls        bool
	writesPerThousand int
}

type command int

const (
	get command = iota
	mget
	hgetall
	set
	incr
)

const (
	mgetKeys   = 100
	hashFields = 10
	// Counters start here so that every reply to INCR has the same length.
	firstCount = "1000000000000"
	// anyDigit, in an expected reply, matches each digit.
	anyDigit = '?'
)

func (w workload) withDefaults() workload {
	w.keys, w.size = cmp.Or(w.keys, 100_000), cmp.Or(w.size, 100)
	w.conns, w.pipeline = cmp.Or(w.conns, 50), cmp.Or(w.pipeline, 1)
	return w
}

// A batch is one pipeline, and the exact bytes that must come back.
type batch struct{ request, reply []byte }

// A script is batches rendered ahead of time, so that sending one costs only the system call.
type script struct {
	batches  []batch
	pipeline int
	greeting []string // a command for each new connection
}

// record renders count commands into batches that lie together in memory.
func record(count, pipeline int, render func(b *batch, i int)) *script {
	const mostBytes = 256 << 20
	var all batch
	render(&all, 0)
	requestSize, replySize := len(all.request), len(all.reply)
	count = min(count, mostBytes/(requestSize+replySize))
	all = batch{make([]byte, 0, count*requestSize), make([]byte, 0, count*replySize)}
	s := &script{pipeline: pipeline}
	for first := 0; first < count; first += pipeline {
		request, reply := len(all.request), len(all.reply)
		for i := first; i < first+pipeline; i++ {
			render(&all, i%count)
		}
		s.batches = append(s.batches, batch{all.request[request:], all.reply[reply:]})
	}
	return s
}

// traffic is the script that is measured.
func (w workload) traffic() *script {
	random := rand.New(rand.NewPCG(1, 2))
	pick := keyPicker(random, w.keys, w.uniform)
	s := record(max(4*w.keys, 1000), w.pipeline, func(b *batch, place int) {
		switch {
		case w.collection != nil && w.collection.mixed != nil:
			w.collection.mixed(b, random, pick(), place)
		case w.command == set || random.IntN(1000) < w.writesPerThousand:
			w.write(b, pick())
		case w.command == incr:
			b.request = resp.AppendCommand(b.request, "INCR", plainKey(pick()))
			b.reply = fmt.Appendf(b.reply, ":1%s\r\n", bytes.Repeat([]byte{anyDigit}, len(firstCount)-1))
		case w.command == mget:
			b.request = resp.AppendBulk(resp.AppendHeader(b.request, '*', 1+mgetKeys), "MGET")
			b.reply = resp.AppendHeader(b.reply, '*', mgetKeys)
			for range mgetKeys {
				key := pick()
				b.request, b.reply = resp.AppendBulk(b.request, plainKey(key)), resp.AppendBulk(b.reply, plainValue(key, w.size))
			}
		default:
			w.read(b, pick())
		}
	})
	if w.resp3 {
		s.greeting = []string{"HELLO", "3"}
	}
	return s
}

// everyKey is a script that writes or reads each key.
func (w workload) everyKey(do func(b *batch, key int)) *script {
	pipeline := max(1, min(200, 100_000/w.size))
	for w.keys%pipeline != 0 { // or the last batch would repeat the first keys
		pipeline--
	}
	return record(w.keys, pipeline, do)
}

func (w workload) write(b *batch, key int) {
	if w.collection != nil {
		w.collection.write(b, key)
		return
	}
	switch w.command {
	case hgetall:
		b.request = resp.AppendCommand(b.request, append([]string{"HMSET", plainKey(key)}, w.fields(key)...)...)
	case incr:
		b.request = resp.AppendCommand(b.request, "SET", plainKey(key), firstCount)
	default:
		b.request = resp.AppendCommand(b.request, "SET", plainKey(key), plainValue(key, w.size))
	}
	b.reply = append(b.reply, resp.OK...)
}

func (w workload) read(b *batch, key int) {
	if w.collection != nil {
		w.collection.read(b, key)
		return
	}
	if w.command == hgetall {
		b.request = resp.AppendCommand(b.request, "HGETALL", plainKey(key))
		b.reply = resp.AppendCommand(b.reply, w.fields(key)...) // a small hash keeps its order
		return
	}
	b.request = resp.AppendCommand(b.request, "GET", plainKey(key))
	b.reply = resp.AppendBulk(b.reply, plainValue(key, w.size))
}

func (w workload) fields(key int) (pairs []string) {
	for i := range hashFields {
		pairs = append(pairs, "field"+strconv.Itoa(i), plainValue(key+i, w.size/hashFields))
	}
	return pairs
}

// keyPicker draws from 0 to keys-1, uniformly or by Zipf's law.
func keyPicker(random *rand.Rand, keys int, uniform bool) func() int {
	if uniform {
		return func() int { return random.IntN(keys) }
	}
	zipf := rand.NewZipf(random, 1.01, 1, uint64(keys-1))
	return func() int { return int(zipf.Uint64()) }
}

// plainKey is 16 bytes long.
func plainKey(i int) string { return "key:" + strconv.Itoa(1e11+i) }

// plainValue differs for each key, so that a reply to the wrong request is noticed.
func plainValue(i, size int) string {
	unit := []byte(strconv.Itoa(i) + ".")
	return string(bytes.Repeat(unit, size/len(unit)+1)[:size])
}

// consume checks that got is the start of want, and returns what is still to come.
func consume(want, got []byte) ([]byte, error) {
	if bytes.HasPrefix(want, got) {
		return want[len(got):], nil
	}
	for i, c := range got {
		if i == len(want) || c != want[i] && (want[i] != anyDigit || c < '0' || c > '9') {
			return nil, fmt.Errorf("%w: got %.100q, want %.100q", errWrong, got[i:], want[i:])
		}
	}
	return want[len(got):], nil
}
