package verify_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

var (
	duration  = flag.Duration("audit", 2*time.Second, "how long the audit runs under correct writes")
	writeRate = flag.Int("writes", 1000, "the most writes a second meanwhile")
)

func TestAuditUnderCorrectWritesFindsOnlyTheChangedRow(t *testing.T) {
	t.Parallel()
	const rows, writers, hidden = 1000, 8, "deleted:1000"
	s := newShop(t).Loader("deleted", "audit_rate: 200").Loader("watched", "audit_rate: 200", "watch: [{table: watched, params: {id: id}}]")
	grow(s, "deleted", rows)
	grow(s, "watched", rows)
	s.DB.Exec("CREATE PUBLICATION tiercache FOR TABLE watched")
	s.DB.DB.SetMaxIdleConns(writers)
	n := s.Start(2)

	// One row changes behind the cache's back. It is out of the writers' reach, and shows that the audit sees what there is to see.
	shop.Want(t, n, "10", "GET", hidden)
	s.DB.Exec("UPDATE deleted SET price = 12 WHERE id = $1", rows)

	ctx, cancel := context.WithTimeout(t.Context(), *duration)
	defer cancel()
	pace, counts := rate.NewLimiter(rate.Limit(*writeRate), *writeRate/10+1), make([]int, writers)
	var writing errgroup.Group
	for i := range writers {
		writer, reader := s.Nodes[i%2].Dial(), s.Nodes[(i+1)%2].Dial()
		writing.Go(func() error {
			for ; pace.Wait(ctx) == nil; counts[i]++ {
				// Half of the writes are to ten rows, and each price comes back, so that two looks often see the same difference.
				table, id := []string{"deleted", "watched"}[rand.N(2)], 1+rand.N([]int{10, rows - 1}[rand.N(2)])
				_, err := s.DB.DB.ExecContext(t.Context(), fmt.Sprintf("UPDATE %s SET price = 21 - price WHERE id = $1", table), id)
				if err == nil && table == "deleted" {
					_, err = writer.Try("DEL", shop.Key(table, id))
				}
				if err == nil {
					_, err = reader.Try("GET", shop.Key(table, id))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := writing.Wait(); err != nil {
		t.Fatal(err)
	}
	logs := func() string { return s.Nodes[0].Log() + s.Nodes[1].Log() }
	testbed.Eventually(t, "the audit finds the changed row", func() bool { return strings.Contains(logs(), "key="+hidden+" ") })
	s.Everywhere(t, "12", "GET", hidden)
	for line := range strings.Lines(logs()) {
		if strings.Contains(line, auditFound) && !strings.Contains(line, "key="+hidden+" ") {
			t.Errorf("a false alarm: %s", line)
		}
	}

	writes := 0
	for _, count := range counts {
		writes += count
	}
	queries := s.DB.Executions("::text FROM") - shop.Sum("loads", s.Nodes...)
	t.Logf("%d writes in %v (%.0f a second), and about %d queries by the audit", writes, *duration, float64(writes)/duration.Seconds(), queries)
}

func TestAuditReadsLargeValuesOneAtATime(t *testing.T) {
	t.Parallel()
	s := newShop(t).Loader("large", "audit_rate: 1000", "query: SELECT repeat('x', 1100000) FROM large WHERE id = :id")
	proxy := testbed.StartProxy(t, s.Redis.Addr)
	s.Upstream = fmt.Sprintf("url: redis://%s, timeout: 30s", proxy.Addr)
	for id := 1; id <= 4; id++ {
		s.Redis.Do("SET", shop.Key("large", id), strings.Repeat("x", 1_100_000))
	}
	replies := proxy.HoldEachOn(testbed.ToClient, "$1100000")
	s.Start(1)
	replies.Wait()
	defer proxy.Cut()
	if gets := s.Redis.Calls("get"); gets != 1 {
		t.Errorf("Redis had %d GETs before the first reply", gets)
	}
}

func TestAuditSaysThatItCannotListTheKeys(t *testing.T) {
	t.Parallel()
	s := newShop(t).Loader("product", "audit_rate: 20")
	s.Redis.Do("ACL", "SETUSER", "default", "-scan")
	s.Start(1).WaitLog("the audit cannot list the keys in Redis")
}
