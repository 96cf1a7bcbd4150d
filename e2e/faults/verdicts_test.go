package faults_test

import (
	"slices"
	"testing"
	"time"

	"tiercache/internal/resp"
)

// history writes a made-up history in milliseconds. Version 0 is there from the start.
type history struct {
	*checker
	key *key
}

func ms(from, to int) span {
	return span{time.Duration(from) * time.Millisecond, time.Duration(to) * time.Millisecond}
}

func (h history) wrote(version int64, during span, o outcome) { h.wroteFor(version, 0, during, o) }

func (h history) wroteFor(version int64, ttl time.Duration, during span, o outcome) {
	h.end(h.begin(h.key, version, ttl, during.began), o, during.ended)
}

func (h history) saw(version int64, during span) { h.read(h.key, read{span: during, version: version}) }
func (h history) got(failure string, during span) {
	h.read(h.key, read{span: during, failure: failure})
}
func (h history) had(c condition, node int, during span) { h.open(c, node, during.began)(during.ended) }

// filled sets a page to its present version. The first such value of version 1 is "1/0".
func (h history) filled(ttl time.Duration, during span, o outcome) {
	h.beginFill(h.key, h.current(h.key), &fill{write: write{span: during, ttl: ttl, outcome: o}})
}

func (h history) sawPage(value string, during span) {
	h.readPage(h.key, read{span: during}, resp.AppendBulk(nil, []byte(value)))
}

func (h history) failedTo(command, failure string, during span) {
	h.answered(answer{read{span: during, failure: failure}, []string{command}})
}

// Each history has a last read that is right, and one just beside it that is wrong. All reads are on node 0.
func TestCheckerTellsRightFromWrong(t *testing.T) {
	for _, test := range []struct {
		name                 string
		family               family
		broken               claim
		before, right, wrong func(history)
	}{
		{
			"an old value after the acknowledgement", plain, writesSeen,
			func(h history) { h.wrote(1, ms(10, 20), applied) },
			func(h history) { h.saw(0, ms(19, 30)) }, func(h history) { h.saw(0, ms(21, 30)) },
		}, {
			"a deleted row", product, noStaleFill,
			func(h history) { h.wrote(absent, ms(10, 20), applied) },
			func(h history) { h.saw(absent, ms(21, 30)) }, func(h history) { h.saw(0, ms(21, 30)) },
		}, {
			"nil for an inserted row", product, noStaleFill,
			func(h history) { h.wrote(absent, ms(1, 2), applied); h.wrote(1, ms(10, 20), applied) },
			func(h history) { h.saw(absent, ms(15, 30)) }, func(h history) { h.saw(absent, ms(21, 30)) },
		}, {
			"nil in place of an error", product, noFalseAnswer,
			func(h history) { h.had(sqlAway, anyNode, ms(0, 100)) },
			func(h history) { h.got("LOADFAILED", ms(1, 2)) }, func(h history) { h.saw(absent, ms(1, 2)) },
		}, {
			"a refused write", plain, noFalseAnswer,
			func(h history) { h.wrote(1, ms(10, 20), refused); h.wrote(2, ms(30, 40), unknown) },
			func(h history) { h.saw(2, ms(50, 60)); h.saw(0, ms(50, 60)) }, func(h history) { h.saw(1, ms(50, 60)) },
		}, {
			"a write that lands after its fault has ended", plain, writesSeen,
			func(h history) {
				h.had(faulty, anyNode, ms(0, 100))
				h.wrote(1, ms(10, 20), unknown)
				h.wrote(2, ms(30, 40), applied)
			},
			func(h history) { h.saw(1, ms(200, 210)) },
			func(h history) { h.wrote(3, ms(110, 120), applied); h.saw(1, ms(200, 210)) },
		}, {
			"a partition excuses no write from before it", plain, writesSeen,
			func(h history) {
				h.wrote(1, ms(1, 2), applied)
				h.had(apart, 0, ms(5, 100))
				h.wrote(2, ms(10, 20), applied)
			},
			func(h history) { h.saw(1, ms(50, 60)) }, func(h history) { h.saw(0, ms(50, 60)) },
		}, {
			"a partition excuses no read after it", plain, writesSeen,
			func(h history) {
				h.had(apart, 0, ms(5, 100))
				h.had(apart, 1, ms(5, 200))
				h.wrote(1, ms(10, 20), applied)
			},
			func(h history) { h.saw(0, ms(99, 110)) }, func(h history) { h.saw(0, ms(101, 110)) },
		}, {
			"a row from a partition is a fallback, but only until the nodes are well", product, noStaleFill,
			func(h history) { h.had(oldFallbacks, 0, ms(5, 100)); h.wrote(1, ms(10, 20), applied) },
			func(h history) { h.saw(0, ms(99, 110)) }, func(h history) { h.saw(0, ms(101, 110)) },
		}, {
			"a plain key is no such fallback", plain, writesSeen,
			func(h history) {
				h.had(apart, 0, ms(5, 50))
				h.had(oldFallbacks, 0, ms(5, 100))
				h.wrote(1, ms(10, 20), applied)
			},
			func(h history) { h.saw(0, ms(49, 60)) }, func(h history) { h.saw(0, ms(51, 60)) },
		}, {
			"an error before the node could have given up its copy", banner, readsOutlive,
			func(h history) { h.had(redisAway, 0, ms(0, 100)); h.had(copiesDoubted, 0, ms(50, 100)) },
			func(h history) { h.got("LOADING", ms(60, 70)) }, func(h history) { h.got("LOADING", ms(10, 20)) },
		}, {
			"a value past its TTL, even in an outage", plain, notPastTTL,
			func(h history) {
				h.had(redisAway, 0, ms(30, 900))
				h.wroteFor(1, 100*time.Millisecond, ms(10, 20), applied)
			},
			func(h history) { h.saw(1, ms(119, 130)) }, func(h history) { h.saw(1, ms(130, 140)) },
		}, {
			"nil before the TTL", plain, noFalseAnswer,
			func(h history) { h.wroteFor(1, 100*time.Millisecond, ms(10, 20), applied) },
			func(h history) { h.saw(absent, ms(100, 111)) }, func(h history) { h.saw(absent, ms(90, 100)) },
		}, {
			"an INCR applied twice", counter, appliedOnce,
			func(h history) { h.incremented(h.key, ms(1, 2), unknown, 0) },
			func(h history) { h.incremented(h.key, ms(3, 4), applied, 2) }, func(h history) { h.incremented(h.key, ms(3, 4), applied, 3) },
		}, {
			"an acknowledged INCR that is lost", counter, appliedOnce,
			func(h history) { h.incremented(h.key, ms(1, 2), applied, 1) },
			func(h history) { h.incremented(h.key, ms(3, 4), applied, 2) }, func(h history) { h.incremented(h.key, ms(3, 4), applied, 1) },
		}, {
			"a counter that goes back", counter, writesSeen,
			func(h history) { h.incremented(h.key, ms(1, 2), applied, 1) },
			func(h history) { h.saw(1, ms(3, 4)); h.saw(2, ms(3, 4)) }, func(h history) { h.saw(0, ms(3, 4)) },
		}, {
			"a commit that the stream missed", watched, commitsSeen,
			func(h history) { h.had(streamBehind, anyNode, ms(500, 5000)); h.wrote(1, ms(10, 20), applied) },
			func(h history) { h.saw(0, ms(6400, 6410)) }, func(h history) { h.saw(0, ms(6600, 6610)) },
		}, {
			"an error for a loader key while only Redis is away", product, readsOutlive,
			func(h history) { h.had(redisAway, anyNode, ms(0, 100)); h.had(sqlAway, anyNode, ms(50, 100)) },
			func(h history) { h.got("OVERLOADED", ms(60, 70)) }, func(h history) { h.got("LOADING", ms(10, 20)) },
		}, {
			"an error in spite of a copy", banner, readsOutlive,
			func(h history) { h.had(redisAway, anyNode, ms(0, 100)); h.had(cold, 0, ms(50, 100)) },
			func(h history) { h.got("LOADING", ms(60, 70)) }, func(h history) { h.got("LOADING", ms(10, 20)) },
		}, {
			"a computed value after its DEL", page, noStaleSet,
			func(h history) { h.filled(0, ms(1, 2), applied); h.wrote(1, ms(10, 20), applied) },
			func(h history) {
				h.sawPage("0/0", ms(19, 30))
				h.readPage(h.key, read{span: ms(21, 30)}, resp.Value("_\r\n"))
			},
			func(h history) { h.sawPage("0/0", ms(21, 30)) },
		}, {
			"a computation that a DEL overtook", page, noStaleSet,
			func(h history) {
				h.filled(0, ms(30, 40), unknown)
				h.wrote(1, ms(10, 20), applied)
				h.filled(0, ms(25, 26), applied)
			},
			func(h history) { h.sawPage("1/0", ms(50, 60)) }, func(h history) { h.sawPage("0/0", ms(50, 60)) },
		}, {
			"a partition excuses no computed value after it", page, noStaleSet,
			func(h history) {
				h.filled(0, ms(1, 2), applied)
				h.had(apart, 0, ms(5, 100))
				h.wrote(1, ms(10, 20), applied)
			},
			func(h history) { h.sawPage("0/0", ms(99, 110)) }, func(h history) { h.sawPage("0/0", ms(101, 110)) },
		}, {
			"nodes that are all apart excuse only a SET through another than gave its nil", page, noStaleSet,
			func(h history) {
				h.had(allApart, anyNode, ms(0, 100))
				h.beginFill(h.key, h.current(h.key), &fill{write: write{span: ms(30, 40), node: 1, outcome: applied}, missed: read{span: ms(5, 6)}})
				h.wrote(1, ms(10, 20), applied)
				h.beginFill(h.key, h.current(h.key), &fill{write: write{span: ms(70, 80), outcome: applied}, missed: read{span: ms(45, 46)}})
				h.wrote(2, ms(50, 60), applied)
			},
			func(h history) { h.sawPage("0/0", ms(200, 210)) }, func(h history) { h.sawPage("1/0", ms(200, 210)) },
		}, {
			"a computed value past its own TTL", page, fillExpires,
			func(h history) {
				h.filled(100*time.Millisecond, ms(10, 20), applied)
				h.filled(time.Second, ms(10, 20), applied)
			},
			func(h history) { h.sawPage("0/0", ms(119, 130)); h.sawPage("0/1", ms(130, 140)) },
			func(h history) { h.sawPage("0/0", ms(130, 140)) },
		}, {
			"a computed value that was refused", page, noFalseAnswer,
			func(h history) { h.filled(0, ms(1, 2), unknown); h.filled(0, ms(1, 2), refused) },
			func(h history) { h.sawPage("0/0", ms(3, 4)) }, func(h history) { h.sawPage("0/1", ms(3, 4)) },
		}, {
			"an error for a SET while peers are in reach", page, computedOutlive,
			func(h history) { h.had(redisAway, anyNode, ms(0, 100)); h.had(viewsDiffer, 0, ms(50, 100)) },
			func(h history) { h.failedTo("SET", "LOADING", ms(60, 70)) }, func(h history) { h.failedTo("SET", "LOADING", ms(10, 20)) },
		}, {
			"an error for a read of a computed key, even on a node that is cut off", page, computedOutlive,
			func(h history) { h.had(redisAway, 0, ms(0, 100)); h.had(viewsDiffer, 0, ms(0, 100)) },
			func(h history) { h.failedTo("DEL", "LOADING", ms(60, 70)) }, func(h history) { h.failedTo("GET", "LOADING", ms(60, 70)) },
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got := verdict(test.family, test.before, test.right); len(got) > 0 {
				t.Errorf("the right history breaks %q", got)
			}
			if got := verdict(test.family, test.before, test.wrong); !slices.Equal(got, []claim{test.broken}) {
				t.Errorf("the wrong history breaks %q, want %q", got, test.broken)
			}
		})
	}
}

func newHistory(f family) history {
	return history{newChecker(), &key{name: "key", family: f, writes: []*write{{outcome: applied}}}}
}

func verdict(f family, steps ...func(history)) (broken []claim) {
	h := newHistory(f)
	for _, step := range steps {
		step(h)
	}
	return slices.DeleteFunc(slices.Clone(claims), func(name claim) bool { return h.tallies[name].violated == 0 })
}

func TestCheckerForgets(t *testing.T) {
	h := newHistory(plain)
	for second := 1; second <= 1000; second++ {
		h.wrote(int64(second), ms(1000*second, 1000*second+1), applied)
		h.had(faulty, anyNode, ms(1000*second, 1000*second+1))
	}
	if kept := max(len(h.key.writes), len(h.windows[faulty])); kept > 2*int(memory.Seconds()) {
		t.Errorf("%d seconds of history are kept", kept)
	}
}
