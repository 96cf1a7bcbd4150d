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
	c := dial(t, o.node.Endpoint, resp.RESP2)
	c.want("CLIENT SETINFO LIB-NAME Lettuce", "+OK")
	o.begin()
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
