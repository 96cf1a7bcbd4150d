// Bench measures tiercache beside its peers, on servers that it starts itself.
//
//	go run ./bench                 the headline rows
//	go run ./bench all             every row
//	go run ./bench -only REGEX     the rows whose names match
//	go run ./bench list            the names of the rows and drills
//	go run ./bench drills [NAME]   the disasters, beside cache-aside code
//
// Start with rows.go, which is the table as data, and measure.go, the one loop
// that measures a row. drill.go does the same for the drills.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"tiercache/internal/testbed"
)

// settings are the flags.
type settings struct {
	only          string
	rounds        int
	round         time.Duration
	maxKeys       int
	redis, valkey string
	profiles      string

	drillLength time.Duration
	plots       string
	largeFilter bool
}

// keys is how many keys to use where a row or drill asks for n.
func (s *settings) keys(n int) int {
	if s.maxKeys > 0 {
		return min(n, s.maxKeys)
	}
	return n
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 2 && args[0] == asideCommand {
		return serveAside(args[1])
	}
	set, words := parseFlags(args)
	if set.rounds < 1 || set.round <= 0 || set.drillLength < time.Second || set.maxKeys != 0 && set.maxKeys < 1000 {
		return errors.New("want -rounds of 1 or more, a positive -duration, a -drill-duration of 1s or more and -max-keys of 1000 or more")
	}
	var work func(*scope) error
	switch {
	case slices.Equal(words, []string{"list"}):
		list()
		return nil
	case len(words) > 0 && words[0] == "drills":
		chosen, err := chooseDrills(words[1:])
		if err != nil {
			return err
		}
		work = func(s *scope) error { return runDrills(s, chosen) }
	case len(words) == 0 || slices.Equal(words, []string{"all"}):
		chosen, err := chooseRows(set.only, len(words) == 1)
		if err != nil {
			return err
		}
		work = func(s *scope) error { return runTable(s, chosen) }
	default:
		return fmt.Errorf("unknown command %q: want all, list or drills", words)
	}
	var failed error
	err := newBench(set).within(func(s *scope) {
		testbed.NodeBinary(s) // built while every core is still ours
		printHeader(s)
		failed = work(s)
	})
	return errors.Join(err, failed)
}

// parseFlags takes flags both before and after the other words.
func parseFlags(args []string) (set settings, words []string) {
	flags := flag.NewFlagSet("bench [all | list | drills [NAME...]]", flag.ExitOnError)
	flags.StringVar(&set.only, "only", "", "run the rows whose names match this `regex`")
	flags.IntVar(&set.rounds, "rounds", 5, "paired rounds for each row")
	flags.DurationVar(&set.round, "duration", 500*time.Millisecond, "length of one side's round")
	flags.IntVar(&set.maxKeys, "max-keys", 0, "cap the number of keys and table rows, for a quick trial")
	flags.StringVar(&set.redis, "redis", "redis-server", "the Redis `program`: a peer, and the server behind everything")
	flags.StringVar(&set.valkey, "valkey", "", "a Valkey `program`; the better of it and Redis is then the peer for hits")
	flags.StringVar(&set.profiles, "profile", "", "save a CPU profile of the node for each row in this `directory`, from an extra round")
	flags.DurationVar(&set.drillLength, "drill-duration", 10*time.Second, "length of each drill's disaster")
	flags.StringVar(&set.plots, "plots", "", "draw each drill's database load in this `directory`")
	flags.BoolVar(&set.largeFilter, "large-filter", false, "in the absent-keys drill, also build a filter of ten times the rows")
	for {
		_ = flags.Parse(args) // exits on an error
		if flags.NArg() == 0 {
			return set, words
		}
		words, args = append(words, flags.Arg(0)), flags.Args()[1:]
	}
}

func chooseRows(only string, all bool) ([]row, error) {
	if only == "" && !all {
		only = headline
	}
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !pattern.MatchString(r.name) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no row matches %q; `list` names them", only)
	}
	return chosen, nil
}

func chooseDrills(names []string) ([]drill, error) {
	if len(names) == 0 {
		return drills, nil
	}
	var chosen []drill
	for _, name := range names {
		i := slices.IndexFunc(drills, func(d drill) bool { return d.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no drill is called %q; `list` names them", name)
		}
		chosen = append(chosen, drills[i])
	}
	return chosen, nil
}

func list() {
	for _, r := range rows {
		fmt.Printf("%-28s %s\n", r.name, r.about)
	}
	for _, d := range drills {
		fmt.Printf("%-28s %s\n", "drills "+d.name, d.title)
	}
}
