// Tiercache is a cache server that speaks the Redis protocol. It answers from
// memory, then from Redis, then from SQL.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"tiercache/conf"
)

// version is set by the linker in a release.
var version string

const usage = `Usage:
  tiercache serve [--config FILE] [--listen ADDR] [--upstream URL] [--admin ADDR]
        Runs a node. The flags override the file, and suffice without one.
  tiercache check --config FILE [KEY...]
        Tries everything that the file needs, and prints what each KEY would load.
  tiercache verify --config FILE [GLOB] [--repair]
        Compares the loader keys in Redis with SQL, and exits 1 if any differs. --repair deletes those.
  tiercache demo [--traffic] [--listen ADDR] [--upstream URL] [--admin ADDR]
        Runs a node on a generated SQLite shop.
  tiercache version
`

// errUsage has already been explained to the user.
var errUsage = errors.New("bad usage")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	switch err := run(ctx, os.Args[1:]); {
	case err == nil || errors.Is(err, flag.ErrHelp):
	case errors.Is(err, errUsage):
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, "tiercache:", err)
		os.Exit(1)
	}
}

// options are the flags of the commands.
type options struct {
	config    string
	overrides conf.Overrides
	traffic   bool
	repair    bool
	keys      []string // or verify's glob
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return badUsage("a command is needed")
	}
	commands := map[string]func(context.Context, options) error{"serve": serve, "check": checkConfig, "verify": verifyKeys, "demo": runDemo}
	switch name := args[0]; {
	case name == "version" || name == "--version":
		fmt.Println("tiercache", buildVersion())
		return nil
	case name == "help" || name == "--help" || name == "-h":
		fmt.Print(usage)
		return nil
	case commands[name] == nil:
		return badUsage(fmt.Sprintf("unknown command %q", name))
	}
	o, err := parseFlags(args[0], args[1:])
	if err != nil {
		return err
	}
	return commands[args[0]](ctx, o)
}

func parseFlags(command string, args []string) (o options, err error) {
	flags := flag.NewFlagSet(command, flag.ContinueOnError)
	flags.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flags.StringVar(&o.overrides.Listen, "listen", "", "")
	flags.StringVar(&o.overrides.Upstream, "upstream", "", "")
	flags.StringVar(&o.overrides.Admin, "admin", "", "")
	if command == "demo" {
		flags.BoolVar(&o.traffic, "traffic", false, "")
	} else {
		flags.StringVar(&o.config, "config", "", "")
	}
	if command == "verify" {
		flags.BoolVar(&o.repair, "repair", false, "")
	}
	err = flags.Parse(args)
	if err == nil && command == "verify" && flags.NArg() > 0 { // flags may follow its glob
		o.keys = []string{flags.Arg(0)}
		err = flags.Parse(flags.Args()[1:])
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		return o, err
	case err != nil:
		return o, errUsage
	}
	if command == "check" {
		o.keys = flags.Args()
	} else if flags.NArg() > 0 {
		return o, badUsage(fmt.Sprintf("unexpected argument %q", flags.Arg(0)))
	}
	return o, nil
}

func badUsage(problem string) error {
	fmt.Fprintf(os.Stderr, "tiercache: %s\n\n%s", problem, usage)
	return errUsage
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "devel"
}
