package loader

import (
	"testing"

	"tiercache/conf"
)

var clockCases = []struct {
	engine   conf.Engine
	compares bool
	queries  []string
}{
	{conf.Postgres, true, []string{
		"SELECT 1 FROM t WHERE id = :id AND ends > now()",
		"SELECT 1 FROM t WHERE (ends IS NULL OR pg_catalog.NOW ( )<=t.ends)",
		"SELECT 1 FROM t WHERE made > CURRENT_TIMESTAMP - interval '1 day'",
		"SELECT 1 FROM t WHERE day = CURRENT_DATE",
		"SELECT 1 FROM t WHERE localtimestamp BETWEEN '2020-01-01' AND ends",
		"SELECT 1 FROM t WHERE made BETWEEN '2020-01-01' AND clock_timestamp()",
		"SELECT 1 FROM t WHERE ends > extract(epoch FROM statement_timestamp())",
		"SELECT 1 FROM t WHERE ends > (SELECT transaction_timestamp())",
		"SELECT 1 FROM t WHERE during @> now()",
		"SELECT 1 FROM t WHERE during && tstzrange(now(), NULL)",
		"SELECT 1 FROM t WHERE age(made) < interval '1 day'",
		"SELECT 1 FROM t WHERE ends > 'now'",
		"SELECT 1 FROM t WHERE day = 'today'::date",
		`SELECT "Ends" > now() AS live FROM t`,
		"SELECT CASE WHEN ends > now() THEN sale ELSE price END FROM t",
		"SELECT 1 FROM t WHERE ends > CASE WHEN strict THEN now() END",
		"WITH c AS (SELECT now() AS moment) SELECT 1 FROM t, c WHERE ends > c.moment",
	}},
	{conf.Postgres, false, []string{
		"SELECT now(), a > b FROM t WHERE id = :id",
		"SELECT now() - made AS age, coalesce(seen, now()) FROM t WHERE id = :id ORDER BY ends - now()",
		"SELECT * FROM (SELECT id, now() AS read_at FROM t) s WHERE id = :id",
		"SELECT CASE WHEN a = 1 THEN now() END FROM t",
		"SELECT 1 FROM t WHERE note = 'ends > now()' -- AND ends > now()",
		`SELECT 1 FROM t WHERE state = 'now' AND now > 1 AND "current_date" > day /* > now() */`,
		"SELECT now() > timestamptz '2020-01-01' + interval '1' day, :day::date = current_date",
		"SELECT 1 FROM t WHERE age(ends, made) > span AND date(made) = day",
	}},
	{conf.MySQL, true, []string{
		"SELECT 1 FROM t WHERE ends > SYSDATE()",
		"SELECT 1 FROM t WHERE ends > UTC_TIMESTAMP",
		"SELECT 1 FROM t WHERE `day` >= DATE_SUB(CURDATE(), INTERVAL 1 DAY)",
		"SELECT 1 FROM t WHERE ends > UNIX_TIMESTAMP()",
		"SELECT 1 FROM t WHERE TIMESTAMPDIFF(SECOND, made, NOW(6)) < 60",
		"SELECT IF(ends > NOW(), sale, price) FROM t",
	}},
	{conf.MySQL, false, []string{
		"SELECT UNIX_TIMESTAMP() FROM t WHERE UNIX_TIMESTAMP(ends) > 5 # AND ends > NOW()",
		"SELECT IF(a = 1, NOW(), made) FROM t",
	}},
	{conf.SQLite, true, []string{
		"SELECT 1 FROM t WHERE ends > datetime('NOW', '-1 day')",
		"SELECT 1 FROM t WHERE ends > unixepoch()",
		"SELECT 1 FROM t WHERE ends > unixepoch('subsec')",
		"SELECT 1 FROM t WHERE ends > CAST(strftime('%s', 'now') AS integer)",
		"SELECT 1 FROM t WHERE ends > strftime('%s')",
		"SELECT 1 FROM t WHERE julianday('now') - julianday(made) < 1",
	}},
	{conf.SQLite, false, []string{
		"SELECT datetime('now') FROM t WHERE state = 'now' AND unixepoch(ends) > 5 AND strftime('%Y', made) = year",
	}},
}

func TestComparesWithClock(t *testing.T) {
	for _, c := range clockCases {
		for _, query := range c.queries {
			if comparesWithClock(c.engine, query) != c.compares {
				t.Errorf("%s: want %v for %s", c.engine, c.compares, query)
			}
		}
	}
}

func FuzzComparesWithClock(f *testing.F) {
	for _, c := range clockCases {
		f.Add(c.queries[0])
	}
	f.Add("date(")
	f.Add(") now() between and")
	f.Fuzz(func(_ *testing.T, query string) {
		for _, engine := range []conf.Engine{conf.Postgres, conf.MySQL, conf.SQLite} {
			comparesWithClock(engine, query)
		}
	})
}
