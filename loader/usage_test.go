package loader

import (
	"testing"

	"tiercache/conf"
)

func TestUsageSeesWhereAParameterMatchesMoreThanItsEquals(t *testing.T) {
	const like = `%_\`
	for condition, want := range map[string]struct {
		ordered   bool
		wildcards string
	}{
		"c = :k AND d > 1":                    {},
		"c IN (1, :k)":                        {},
		"c <=> :k":                            {},
		"c IS NOT DISTINCT FROM :k":           {},
		"j ->> :k = 'a'":                      {},
		"j @> :k":                             {},
		"d BETWEEN 1 AND 2 AND :k = c":        {},
		"NOT EXISTS (SELECT 1 WHERE c = :k)":  {},
		"d LIKE 'a%' AND c = :k":              {},
		":k IS NOT NULL AND c = :k":           {},
		"c<:k":                                {ordered: true},
		"c = :k OR d >= :k":                   {ordered: true},
		":k::int <= c":                        {ordered: true},
		"c <> :k":                             {ordered: true},
		"(:k) != c":                           {ordered: true},
		"lower(c) < lower(:k)":                {ordered: true},
		"c BETWEEN :k AND 9":                  {ordered: true},
		"c BETWEEN 1 AND :k":                  {ordered: true},
		":k BETWEEN c AND d":                  {ordered: true},
		"c NOT IN (1, :k)":                    {ordered: true},
		"NOT c = :k":                          {ordered: true},
		"NOT ((t.c = :k))":                    {ordered: true},
		"c IS DISTINCT FROM :k":               {ordered: true},
		"c LIKE :k || '%'":                    {wildcards: like},
		"c LIKE '%' || :k":                    {wildcards: like},
		"c NOT LIKE BINARY :k":                {wildcards: like},
		"c ~~* :k":                            {wildcards: like},
		"c !~~* :k":                           {wildcards: like},
		"c LIKE :k ESCAPE E'!'":               {wildcards: like + "!"},
		"c << :k":                             {ordered: true},
		"c !~~ :k":                            {wildcards: like},
		"lower(c) ILIKE lower(:k) ESCAPE '!'": {wildcards: like + "!"},
	} {
		u := usageOf(conf.Postgres, tokenize(conf.Postgres, "SELECT 1 FROM t WHERE "+condition), "k")
		if u.ordered != want.ordered || u.wildcards != want.wildcards {
			t.Errorf("%s: ordered %v, wildcards %q", condition, u.ordered, u.wildcards)
		}
	}
}
