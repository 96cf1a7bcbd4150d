package watch

import (
	"fmt"
	"log/slog"
	"testing"

	"tiercache/conf"
	"tiercache/loader"
)

func TestNewPasswordKeepsTheDatabaseAndThePlan(t *testing.T) {
	t.Parallel()
	config := func(fields string) *conf.Config {
		cfg, err := conf.Parse("test.yaml", fmt.Appendf(nil, "databases: {shop: {%s}}\nloaders:%s", fields, productLoader), conf.Overrides{})
		if err != nil {
			t.Fatal(err)
		}
		return cfg
	}
	for fields, keeps := range map[string]struct{ database, plan bool }{
		"url: 'mysql://app:two@127.0.0.1/shop'":              {true, true},
		"url: 'mysql://app@127.0.0.1/shop', password: two":   {true, true},
		"url: 'mysql://app:two@127.0.0.1/shop', timeout: 3s": {false, true},
		"url: 'mysql://app:one@127.0.0.1/shop', tls: {}":     {false, false},
		"url: 'mysql://app:one@127.0.0.1/other'":             {false, false},
	} {
		before, err := loader.New(config("url: 'mysql://app:one@127.0.0.1/shop'"), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		after, err := before.Reload(config(fields))
		if err != nil {
			t.Fatal(err)
		}
		first := plans(before, nil)["shop"]
		f := &follower{plan: first}
		f.setPlan(plans(after, map[targetID]*target{first.targets[0].id: first.targets[0]})["shop"])
		if database, plan := after.Named("product") == before.Named("product"), f.plan == first; database != keeps.database || plan != keeps.plan {
			t.Errorf("%s: kept the loader and its database: %t; kept the stream's plan: %t", fields, database, plan)
		}
	}
}
