package watch_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

// The steps share their servers, which take longer to start than most steps take to run.
func TestEveryTierFollowsSQL(t *testing.T) {
	t.Parallel()
	for engine, start := range map[string]func(testbed.TB, ...testbed.Option) *testbed.Database{
		"postgres": testbed.StartPostgres, "mysql": testbed.StartMySQL,
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			s := openShop(t, start(t))
			s.eachKindOfChange()
			s.rollback()
			s.computedKeys()
			s.computedKeysSettle()
			s.schemaChange()
			s.rollingRestart()
			s.streamCut()
			s.databaseRestart()
			s.followerKilled()
			s.noSlotIsLeft()
		})
	}
}

func (s *shop) eachKindOfChange() {
	s.agree("the start")
	s.change("INSERT INTO products VALUES (1, 1, 'anvil'), (2, 1, 'rope'), (3, 2, 'lamp')")
	s.change("UPDATE products SET name = 'magnet' WHERE id = 2")
	s.change("UPDATE products SET id = 4 WHERE id = 3")
	s.change("UPDATE brands SET name = 'apex' WHERE id = 1")
	s.change("DELETE FROM products WHERE id = 1")
	s.change("TRUNCATE products")
	for id := range products {
		s.db.Exec(fmt.Sprintf("INSERT INTO products VALUES (%d, 1, 'new')", id))
	}
	s.agree("the inserts")
}

func (s *shop) rollback() {
	testbed.Eventually(s.t, "Redis holds every product", func() bool {
		values(s.nodes[0].Endpoint)
		return !slices.Contains(values(s.redis.Endpoint), "")
	})
	s.db.Exec("BEGIN; UPDATE products SET name = 'never'; ROLLBACK; UPDATE products SET name = 'later' WHERE id = 0")
	testbed.Eventually(s.t, "the later commit is applied", func() bool { return values(s.redis.Endpoint)[0] != "new/apex" })
	if held := values(s.redis.Endpoint); slices.Contains(held[1:], "") {
		s.t.Errorf("a rollback deleted keys: Redis holds %q", held)
	}
}

func (s *shop) schemaChange() {
	brandHas := func(text string) {
		for _, n := range s.nodes {
			testbed.Eventually(s.t, "brand:2 has "+text, func() bool { return strings.Contains(n.Do("GET", "brand:2").String(), text) })
		}
	}
	brandHas("zenith")
	s.db.Exec(map[string]string{
		"postgres": "ALTER TABLE brands ADD stars int DEFAULT 5, ALTER id TYPE bigint",
		"mysql":    "ALTER TABLE brands ADD stars int DEFAULT 5 FIRST, MODIFY id bigint",
	}[s.db.Engine])
	brandHas(`"stars":5`)
	s.change("UPDATE brands SET stars = 4, name = 'summit'")
	brandHas(`"stars":4`)
}

// amidWrites runs disturb while rows change and every node is read, and then requires that all tiers agree.
func (s *shop) amidWrites(what string, disturb func()) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	var traffic sync.WaitGroup
	traffic.Go(func() {
		pace := time.NewTicker(10 * time.Millisecond)
		defer pace.Stop()
		// Errors are expected while a server is down. Only the last few rows are
		// written, so that later writes cannot repair a miss on the others.
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = s.db.DB.ExecContext(s.t.Context(), fmt.Sprintf("UPDATE products SET name = '%s %d' WHERE id = %d", what, i, products-1-i%5))
			_, _ = s.nodes[i%len(s.nodes)].Try(mget()...)
			<-pace.C
		}
	})
	disturb()
	cancel()
	traffic.Wait()
	s.agree(what)
}

func (s *shop) rename(id int, name string) {
	s.db.Exec(fmt.Sprintf("UPDATE products SET name = '%s' WHERE id = %d", name, id))
}

func (s *shop) rollingRestart() {
	// The last purge for the schema change may be still to come.
	alteration := regexp.MustCompile(`purging a watched loader.*a watched table was altered`)
	others := func() (count int) {
		for _, n := range s.nodes {
			count += strings.Count(alteration.ReplaceAllString(n.Log(), ""), "purging a watched loader")
		}
		return count
	}
	before := others()
	s.amidWrites("a rolling restart", func() {
		for i, n := range s.nodes {
			if code := n.Stop(); code != 0 {
				s.t.Errorf("a node exited with %d", code)
			}
			s.rename(i, "rolled")
			n.Restart()
			testbed.WaitMembers(len(s.nodes), s.nodes...)
			s.follower()
		}
	})
	if purges := others() - before; purges > 0 {
		s.t.Errorf("a rolling restart purged %d times", purges)
	}
}

func (s *shop) streamCut() {
	s.amidWrites("a cut stream", func() {
		s.stream.Cut()
		s.rename(4, "cut")
		for _, n := range s.nodes {
			testbed.Eventually(s.t, "each node says that the stream is down", func() bool { return strings.Contains(lastWord(n), "is down") })
		}
		s.stream.Heal()
	})
}

func (s *shop) databaseRestart() {
	s.follower()
	s.amidWrites("a database restart", func() {
		hold := s.stream.Hold(testbed.ToClient)
		s.rename(5, "crashed")
		s.db.Restart()
		s.stream.Cut()
		hold.Release()
		s.stream.Heal()
	})
}

func (s *shop) followerKilled() {
	follower := s.follower()
	s.amidWrites("a killed follower", func() {
		follower.Kill()
		s.rename(6, "orphaned")
	})
}

func (s *shop) noSlotIsLeft() {
	if s.db.Engine != "postgres" {
		return
	}
	slots := func() int { return s.db.Int("SELECT count(*) FROM pg_replication_slots") }
	if s.follower(); slots() == 0 {
		s.t.Error("the follower has no slot")
	}
	for _, n := range s.running() {
		n.Kill()
	}
	testbed.Eventually(s.t, "no slot is left", func() bool { return slots() == 0 })
}
