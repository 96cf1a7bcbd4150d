package conf

import (
	"strings"
	"testing"
	"time"
)

const watchesProducts = "    watch: [{table: products, params: {rest: slug}}]\n"

func TestComputedFaultsNameTheirLineAndField(t *testing.T) {
	for text, want := range map[string]string{
		"computed: {pages: {holders: 2}}":                    "1: computed.pages.key: is required",
		"computed: {pages: {key: views/*}}":                  "1: computed.pages.key: is a pattern, not a glob",
		"computed: {a b: {key: k}}":                          "1: computed.a b: a name may have only",
		withLoader + "computed:\n  p: {key: k}":              "7: computed.p: a loader has this name too",
		withComputed + "    holders: 0":                      "4: computed.pages.holders: must be at least 1",
		withComputed + "    lease: 0":                        "4: computed.pages.lease: must be at least 1ms",
		withComputed + "    wait: -1s":                       "4: computed.pages.wait: want a duration",
		withComputed + "    wait_shared: -1ms":               "4: computed.pages.wait_shared: want a duration",
		withComputed + "    ttl: 5m":                         "4: computed.pages.ttl: unknown field",
		withComputed + "    params: {n: {min: 2, max: 1}}":   "4: computed.pages.params.n.max: is less than min",
		withLoader + withComputed + "    database: shop":     "9: computed.pages.database: has no use without watch",
		withLoader + withComputed + "    watch: [{keys: q}]": "9: computed.pages.watch[0].table: is required",
		withComputed + watchesProducts:                       "2: computed.pages.database: there is no database to watch",

		onEngine("sqlite:") + withComputed + watchesProducts:                "9: computed.pages.watch: needs Postgres or MySQL",
		withComputed + "    db: 1\nupstream: {cluster: {addrs: 'redis:1'}}": "4: computed.pages.db: must be 0",
	} {
		if _, err := Parse("t.yaml", []byte(text), Overrides{}); err == nil || !strings.HasPrefix(err.Error(), "t.yaml:"+want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestComputedNeedsNoOtherSectionAndKeepsZeros(t *testing.T) {
	equal(t, parse(t, withComputed+"    wait: 0\n    wait_shared: 0\n    jitter: 30s").Computed["pages"], &Computed{
		Name: "pages", Key: "views/<rest:text>", Holders: 2, Lease: 5 * time.Second, RefreshAhead: true, Jitter: Jitter{Span: 30 * time.Second},
	})
}

func TestComputedHasADatabaseOnlyWithWatch(t *testing.T) {
	equal(t, parse(t, withLoader+withComputed).Computed["pages"].Database, "")
	equal(t, parse(t, withLoader+withComputed+watchesProducts+"    settle: 1s").Computed["pages"].AsLoader(), &Loader{
		Name: "pages", Key: "views/<rest:text>", Format: FormatValue, Jitter: Jitter{Fraction: 0.1}, RefreshAhead: true,
		Database: "shop", Watch: []Watch{{Table: "products", Params: map[string]string{"rest": "slug"}}}, Settle: time.Second,
	})
}
