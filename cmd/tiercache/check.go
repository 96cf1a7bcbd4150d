package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"unicode"
	"unicode/utf8"

	"tiercache/conf"
	"tiercache/internal/check"
	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/tiers/upstream"
)

func checkConfig(ctx context.Context, o options) error {
	if o.config == "" && o.overrides.Upstream == "" {
		return badUsage("check needs --config FILE, before any KEY")
	}
	var tried, faults int
	report := func(r check.Result) {
		if tried++; r.Err == nil {
			fmt.Printf("ok    %s\n", indented(r.What))
			return
		}
		faults++
		fmt.Printf("FAIL  %s\n      %s\n      remedy: %s\n", indented(r.What), indented(r.Err.Error()), r.Remedy)
	}

	cfg, set, err := compile(o)
	report(check.Result{What: "read the configuration", Err: err, Remedy: "correct that, and check again; nothing else was tried"})
	if err == nil {
		defer set.CloseUnshared(nil)
		upstream.Check(ctx, cfg.Upstream, set.Patterns(), report)
		set.Check(ctx, report)
		watch.Check(ctx, set, report)
		for _, key := range o.keys {
			report(tryKey(set, key))
		}
	}
	if faults > 0 {
		return fmt.Errorf("%d of %d checks failed", faults, tried)
	}
	fmt.Println("\nNo faults found.")
	return nil
}

// compile applies every rule that serve does before it starts.
func compile(o options) (*conf.Config, *loader.Set, error) {
	cfg, err := conf.Load(o.config, o.overrides)
	if err != nil {
		return nil, nil, err
	}
	set, err := newLoaders(cfg, slog.New(slog.DiscardHandler))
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
		}
		return check.Result{What: what, Err: err, Remedy: fmt.Sprintf(
			"mend any fault above, then run the statement by hand and correct %s or its format", l.Path("query"))}
	}
	return check.Result{What: fmt.Sprintf("key %s is plain, and loads nothing: %s", printable(key), set.WhyPlain(0, key))}
}

func rowText(row loader.Row, l *conf.Loader) string {
	switch {
	case !row.Found && l.Missing != nil:
		return "no such row, so the reply is " + printable(*l.Missing)
	case !row.Found:
		return "no such row"
	case l.Format == conf.FormatHash:
		return fmt.Sprintf("a hash of %q", row.Fields)
	}
	return printable(string(row.Value))
}

// printable keeps a row's bytes from driving the terminal.
func printable(text string) string {
	if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Sprintf("%q", text)
	}
	return text
}

func indented(lines string) string { return strings.ReplaceAll(lines, "\n", "\n      ") }
