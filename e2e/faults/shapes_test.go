package faults_test

import (
	"fmt"
	"strconv"
	"time"

	"tiercache/internal/resp"
)

// The keys that are no strings, and those that end.

const (
	// The products from this id on are read as sorted sets, whose first member is the version.
	firstRanking = 25
	// The plain keys from this id on are lists, whose head is the version.
	firstList = 25
)

func (k *key) isRanking() bool { return k.family == product && k.id >= firstRanking }
func (k *key) isList() bool    { return k.family == plain && k.id >= firstList }

// reads are the commands that give the key's version, alone or as the first of an array.
func (k *key) reads() [][]string {
	switch {
	case k.isRanking():
		return [][]string{{"ZRANGE", k.name, "0", "0"}, {"ZRANGEBYSCORE", k.name, "-inf", "+inf"}}
	case k.isList():
		return [][]string{{"LINDEX", k.name, "0"}, {"LRANGE", k.name, "0", "0"}}
	}
	return [][]string{{"GET", k.name}, {"GET", k.name}, {"GET", k.name}, {"MGET", k.name}}
}

// readOffer reads a key whose id is the millisecond at which its row ends, a little before or after now.
func (c *client) readOffer() {
	node, end := c.random.IntN(nodeCount), time.Now().Add(time.Duration(c.random.IntN(1500)-700)*time.Millisecond).Truncate(100*time.Millisecond)
	name, began, asked := fmt.Sprint("offer:", end.UnixMilli()), now(), time.Now()
	c.pipeline(node, [][]string{{"GET", name}}, func(_ int, reply resp.Value, err error) {
		during := span{began, now()}
		switch {
		case err != nil || reply.IsError():
		case asked.After(end.Add(clockSlack)):
			c.check.observe(notPastItsEnd, during, false, reply.IsNull(), "%s on node %d was served %v after its end", name, node, asked.Sub(end))
		case time.Now().Before(end):
			c.check.observe(noFalseAnswer, during, false, reply.String() == strconv.FormatInt(end.UnixMilli(), 10), "%s on node %d was %q", name, node, reply)
		}
	})
}
