package loader

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"tiercache/internal/testbed"
)

// BenchmarkLoad loads rows by primary key for a number of callers at once.
func BenchmarkLoad(b *testing.B) {
	const rows = 100_000
	postgres, maria := testbed.StartPostgres(b, testbed.Args("-c", "pg_stat_statements.track=none")), testbed.StartMariaDB(b, testbed.Args("--general-log=0"))
	const create = "CREATE TABLE t (id int PRIMARY KEY, name varchar(99)); INSERT INTO t SELECT seq, md5(concat(seq)) FROM "
	postgres.Exec(create + "generate_series(0, 99999) seq; ANALYZE t")
	maria.Exec(create + "seq_0_to_99999")
	const query = "SELECT id, name FROM t WHERE id = :id"
	for _, db := range []*testbed.Database{postgres, maria} {
		f := start(b, db.URL, "timeout: 1s", spec("query", "<id:int>", query),
			spec("batch", "<id:int>", query, `batch: {query: "SELECT id, name FROM t WHERE id IN (:id)", by: id}`))
		for _, l := range f.All() {
			for _, callers := range []int{1, 50, 1000} {
				b.Run(fmt.Sprintf("%s/%s/%d", db.Engine, l.Name, callers), func(b *testing.B) {
					b.ReportAllocs()
					before := l.Stats().RoundTrips
					var next atomic.Int64
					var wg sync.WaitGroup
					for range callers {
						wg.Go(func() {
							for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
								if row, err := l.Load(l.Prefix()+strconv.FormatInt(i*7919%rows, 10), Waiting); !row.Found {
									b.Error("no row: ", err)
									return
								}
							}
						})
					}
					wg.Wait()
					b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "keys/s")
					b.ReportMetric(float64(b.N)/float64(l.Stats().RoundTrips-before), "keys/trip")
				})
			}
		}
	}
}
