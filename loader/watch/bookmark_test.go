package watch

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

const lastingSlot = "FROM pg_replication_slots WHERE slot_name = 'kept' AND NOT temporary"

func TestLastingSlotReplaysAfterARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t, testbed.Args("-c", "max_slot_wal_keep_size=1GB")))
	r.settings = "watch_slot: kept"
	r.expectRemedies()
	n := r.follow()
	restart := func(meanwhile string) {
		r.drain()
		written := r.Int("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint")
		testbed.Eventually(t, "the place is kept", func() bool {
			kept := recall(t.Context(), r.sink, "kept")
			return kept != nil && kept.Position.Offset >= uint64(written) && r.Int("SELECT count(*) "+lastingSlot) == 1
		})
		n.leave()
		r.Exec(meanwhile)
		n = r.join("")
		r.awaitUp(n)
	}
	before := r.Int("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
	r.Exec(fmt.Sprintf("SELECT pg_logical_emit_message(true, '', repeat('x', 1 << 20)) FROM generate_series(0, %d)", moveAfterWAL>>20))
	testbed.Eventually(t, "the slot is moved along", func() bool {
		return r.Int("SELECT count(*) "+lastingSlot+" AND confirmed_flush_lsn - '0/0' > $1", before+moveAfterWAL) == 1
	})
	restart("INSERT INTO products VALUES (1, 7, 'a')")
	r.expect("", "product:1")
	restart("ALTER TABLE products ALTER name TYPE text USING upper(name); INSERT INTO products VALUES (2, 7, 'a')")
	r.expect("", "doubt product", "product:2")

	n.leave()
	r.sink.notes.Clear() // Redis has lost it, or is another
	n = r.join("")
	r.awaitUp(n)
	r.expect("", "doubt mark", "doubt product")

	restart("SELECT 1")
	n.leave()
	r.Restart() // or is restored from a copy, which looks the same
	r.join("")
	r.expect("", "doubt mark", "doubt product")
}

func TestLastingSlotIsRefusedUnlessItsWALIsBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t))
	r.settings = "watch_slot: kept"
	remedy := r.expectRemedies("ALTER SYSTEM SET max_slot_wal_keep_size")
	r.follow()
	testbed.Eventually(t, "the node has tried", func() bool { _, kept := r.sink.notes.Load("kept"); return kept })
	if r.expect("INSERT INTO products (id) VALUES (1)", "product:1"); r.Int("SELECT count(*) "+lastingSlot) != 0 {
		t.Fatal("the slot was made")
	}
	for statement := range strings.Lines(remedy) {
		r.Exec(statement)
	}
	testbed.Eventually(t, "the slot is made", func() bool { return r.Int("SELECT count(*) "+lastingSlot) == 1 })
	r.expectRemedies()
	r.Exec("ALTER SYSTEM RESET max_slot_wal_keep_size")
	r.Exec("SELECT pg_reload_conf()")
	testbed.Eventually(t, "the slot is dropped", func() bool { return r.Int("SELECT count(*) "+lastingSlot) == 0 })
}

// A replay from before the publication existed fails, however often it is tried.
func TestLogThatCannotBeReplayedPurges(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t, testbed.Args("-c", "max_slot_wal_keep_size=1GB")))
	r.settings = "watch_slot: kept"
	n := r.follow()
	testbed.Eventually(t, "the slot is made", func() bool { return r.Int("SELECT count(*) "+lastingSlot) == 1 })
	n.leave()
	r.Exec("DROP PUBLICATION tiercache")
	r.Exec("INSERT INTO products (id) VALUES (1)")
	r.Exec("CREATE PUBLICATION tiercache FOR ALL TABLES")
	r.join("")
	r.expect("", "doubt mark", "doubt product")
}

func TestReserveEndsWithAFrozenNode(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	proxy := testbed.StartProxy(t, r.Addr)
	r.watchURL = r.URLAt(proxy.Addr)
	nodes, _ := r.joinTwo()
	r.awaitReserve(nodes...)
	defer proxy.Hold(testbed.Both).Release()
	r.awaitSlots(0)
}
