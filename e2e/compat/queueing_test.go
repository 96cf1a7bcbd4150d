package compat_test

import (
	"testing"

	"tiercache/internal/resp"
)

func TestCommandIsHeldNoLongerThanItsLibraryWouldQueueIt(t *testing.T) {
	o := beforeOutage(t, patientTimes)
	nodeRedis := func(version string) client {
		c := dial(t, o.node.Endpoint, resp.RESP2)
		c.want("CLIENT SETINFO LIB-VER "+version, "+OK")
		c.want("CLIENT SETINFO LIB-NAME node-redis", "+OK")
		return c
	}
	patient, timed, timedScript := nodeRedis("5.12.5"), nodeRedis("6.4.0"), nodeRedis("10.0.0")
	o.begin()
	patient.send("INCR n")
	timed.send("INCR n")
	timedScript.send("EVAL return(7) 0")
	timed.next("-LOADING*")
	timedScript.next("-LOADING*")
	patient.wantHeld()
	o.wire.Heal()
	patient.next(":1")
}

// A Spring application has one connection, so its rate limiter's script would stop all its reads.
func TestLettucesScriptGivesWayToCopies(t *testing.T) {
	o := beforeOutage(t, "timeout: 1s, dead_after: 1s")
	c, earlier := dial(t, o.node.Endpoint, resp.RESP2), dial(t, o.node.Endpoint, resp.RESP2)
	c.want("CLIENT SETINFO LIB-NAME Lettuce", "+OK")
	earlier.want("CLIENT SETINFO LIB-NAME ioredis", "+OK")
	o.begin()
	earlier.send("INCR n", "GET kept")
	earlier.next("-LOADING*", "k") // dead_after has passed
	c.send("EVAL return(7) 0", "GET kept")
	c.next("-LOADING*", "k")
}

func TestReadPipelinedBehindARefusedScriptIsAnsweredFromItsCopy(t *testing.T) {
	o := beforeOutage(t, patientTimes)
	c := dial(t, o.node.Endpoint, resp.RESP2)
	o.begin()
	c.send("EVAL return(7) 0", "GET kept", "EVAL return(7) 0", "STRLEN kept")
	c.next("-LOADING*", "k", "-LOADING*", ":1")
}

// Lettuce sends again only what the application still waits for, which the node cannot know.
func TestLettuceIsLeftToSendAHeldWriteAgain(t *testing.T) {
	o := beforeOutage(t, patientTimes)
	heldWrite := func() client {
		c := dial(t, o.node.Endpoint, resp.RESP2)
		c.want("CLIENT SETINFO LIB-NAME Lettuce(spring-data-redis_v4)", "+OK")
		c.send("GET kept", "INCR n")
		c.next("k") // so the write has arrived too
		return c
	}
	o.begin()
	heldWrite().wantClosed()

	c := heldWrite()
	o.wire.Heal()
	c.wantClosed()
	o.node.WaitInfo("tiercache_upstream", "up")
	dial(t, o.node.Endpoint, resp.RESP2).want("INCR n", ":1")
}

func TestClientThatBeginsWithINFOIsNotTakenForIoredis(t *testing.T) {
	o := beforeOutage(t, patientTimes)
	c := dial(t, o.node.Endpoint, resp.RESP2)
	c.do("INFO")
	o.begin()
	c.want("INCR n", "-LOADING*")
}
