package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/redis/go-redis/v9"

	"tiercache/conf"
	"tiercache/internal/demo"
)

const demoAdmin = "127.0.0.1:9180"

const demoWelcome = `
A shop of 10,000 products is in %[3]s. Try:

  redis-cli -h %[1]s -p %[2]s GET product:1                  # from SQL the first time, then from memory
  redis-cli -h %[1]s -p %[2]s GET category:7:cheapest        # several rows
  redis-cli -h %[1]s -p %[2]s GET product:999999             # no such row
  redis-cli -h %[1]s -p %[2]s DEL product:1                  # what an application sends after an UPDATE
  redis-cli -h %[1]s -p %[2]s TIERCACHE EXPLAIN product:1
  redis-cli -h %[1]s -p %[2]s INFO tiercache

Keys that begin with page: are computed by the application, which here is you:

  redis-cli -h %[1]s -p %[2]s GET page:home                  # nil, so this reader is to compute it
  redis-cli -h %[1]s -p %[2]s GET page:home &                # this one waits, and computes nothing
  redis-cli -h %[1]s -p %[2]s SET page:home Welcome EX 600   # and now it gets the value

The dashboard is at http://%[4]s/
`

func runDemo(ctx context.Context, o options) error {
	dir, err := os.MkdirTemp("", "tiercache-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	shop, err := demo.CreateShop(ctx, dir)
	if err != nil {
		return fmt.Errorf("creating the shop: %w", err)
	}
	if o.overrides.Admin == "" {
		o.overrides.Admin = freeOrAny(demoAdmin)
	}
	load := func() (*conf.Config, error) {
		return conf.Parse(filepath.Join(dir, "demo"), []byte(demo.Config), o.overrides)
	}
	return runNode(ctx, load, func(cfg *conf.Config, listen, admin net.Addr) {
		host, port, _ := net.SplitHostPort(listen.String())
		fmt.Printf(demoWelcome, host, port, shop, admin)
		if !o.traffic {
			fmt.Print("Start the demo with --traffic to give it something to show.\n\n")
			return
		}
		node := &redis.Options{Addr: listen.String(), Password: string(cmp.Or(cfg.Password...)), MaxRetries: -1}
		if up := cfg.Upstream; node.Password == "" && up != nil { // the node then asks for Redis's
			node.Username, node.Password = up.Username, string(up.Password)
		}
		demo.Traffic(ctx, node, func(scene string) { fmt.Println("Traffic:", scene) })
	})
}

// freeOrAny is addr, or any port on its host if something else has that one.
func freeOrAny(addr string) string {
	probe, err := net.Listen("tcp", addr)
	if err != nil {
		host, _, _ := net.SplitHostPort(addr)
		return net.JoinHostPort(host, "0")
	}
	probe.Close()
	return addr
}
