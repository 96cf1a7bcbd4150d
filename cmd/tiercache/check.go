package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"tiercache/conf"
	"tiercache/internal/check"
	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/regions"
	"tiercache/server"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

func checkConfig(ctx context.Context, o options) error {
	if o.config == "" && o.overrides.Upstream == "" {
		return badUsage("check needs --config FILE, before any KEY")
	}
	var tried, faults, warnings, notes int
	report := func(r check.Result) {
		if tried++; r.Err == nil {
			if r.Note != "" {
				r.What, notes = r.What+"\nnote: "+r.Note, notes+1
			}
			fmt.Printf("ok    %s\n", indented(r.What))
			return
		}
		faults++
		fmt.Printf("FAIL  %s\n      %s\n", indented(r.What), indented(r.Err.Error()))
		if r.Remedy != "" {
			fmt.Printf("      remedy: %s\n", indented(r.Remedy))
		}
	}

	cfg, set, err := compile(o)
	report(check.Result{What: "read the configuration", Err: err, Remedy: "correct that, and check again; nothing else was tried"})
	if err == nil {
		defer set.CloseUnshared(nil)
		upstream.Check(ctx, cfg, set.Patterns(), report)
		set.Check(ctx, report)
		watch.Check(ctx, set, report)
		regions.Check(ctx, cfg, tiers.RegionPatterns(set), report)
		warnings = warn(os.Stdout, set)
		for _, key := range o.keys {
			report(tryKey(set, key))
		}
	}
	if faults > 0 {
		return fmt.Errorf("%d of %d checks failed", faults, tried)
	}
	fmt.Println("\nNo faults found.")
	if notes > 0 {
		fmt.Println("Read each note above: it tells what check cannot judge for you.")
	}
	if warnings > 0 {
		fmt.Println("Read each WARN above: such a loader can serve a row that its query no longer finds.")
	}
	return nil
}

// warn prints what is allowed but is seldom meant, and returns how many there were.
func warn(w io.Writer, set *loader.Set) (warnings int) {
	for _, l := range set.All() {
		if l.OutlivesItsRows() {
			warnings++
			fmt.Fprintf(w, "WARN  %s: the query compares a column with the current time, and there is no expires\n"+
				"      a row that has ended is still served until the ttl (%v) is over, and after that as a stale copy\n"+
				"      remedy: select the time at which the row ends, and set %s to that column's name;\n"+
				"              then TIERCACHE PURGE the keys that were loaded without it\n",
				l.Title(), l.Conf.TTL, l.Path("expires"))
		}
	}
	return warnings
}

// compile applies every rule that serve does before it starts.
func compile(o options) (*conf.Config, *loader.Set, error) {
	cfg, err := conf.Load(o.config, o.overrides)
	if err == nil {
		err = server.CheckUsers(cfg)
	}
	if err != nil {
		return nil, nil, err
	}
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	return cfg, set, err
}

// tryKey runs the key's query, and stores the row nowhere.
func tryKey(set *loader.Set, key string) check.Result {
	for _, l := range set.Patterns() {
		if set.Match(l.Conf.DB, key) != l {
			continue
		}
		what := fmt.Sprintf("key %s: %s, in Redis database %d", printable(key), l.Title(), l.Conf.DB)
		if l.Computed != nil {
			return check.Result{What: what + "; the application sets its value"}
		}
		sql, params := l.Describe(key)
		what += fmt.Sprintf("\nsql:    %s\nparams: %q", strings.Join(strings.Fields(sql), " "), params)
		row, err := l.Load(key, loader.Waiting)
		if err == nil {
			what += "\nloads:  " + rowText(row, l.Conf)
			if row.Found && l.Conf.Expires != "" {
				what += "\nends:   " + endText(row.Ends, time.Now())
			}
		}
		return check.Result{What: what, Err: err, Remedy: fmt.Sprintf(
			"mend any fault above, then run the statement by hand and correct %s or its format", l.Path("query"))}
	}
	return check.Result{What: fmt.Sprintf("key %s is plain, and loads nothing: %s", printable(key), set.WhyPlain(0, key))}
}

// printable keeps a row's bytes from driving the terminal.
func printable(text string) string {
	if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Sprintf("%q", text)
	}
	return text
}

func indented(lines string) string { return strings.ReplaceAll(lines, "\n", "\n      ") }
