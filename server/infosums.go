package server

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// How the INFO of Redis Cluster's masters becomes that of one server.

// describeOneServer are the sections in which nothing adds up, so the first master's stand.
var describeOneServer = []string{"Server", "Replication", "Modules", "Cluster"}

// Words in a field's name that say how it combines. Any other number is an amount, and is summed.
var (
	leastWords = []string{"last_save_time", "enabled"}
	mostWords  = []string{"ratio", "perc", "percent", "percentage", "avg", "max", "latest", "time_sec", "in_progress",
		"scheduled", "loading", "running", "pending_rewrite", "current_eviction", "peak_time", "io_threads"}
)

func hasWord(name string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains("_"+name+"_", "_"+word+"_") })
}

// addInfo adds another master's sections to sum.
func addInfo(sum, more []section) []section {
	for _, s := range more {
		at := slices.IndexFunc(sum, func(old section) bool { return old.name == s.name })
		switch {
		case at < 0:
			sum = append(sum, s)
		case !slices.Contains(describeOneServer, s.name):
			sum[at].add(s.fields)
			sum[at].derive()
		}
	}
	return sum
}

func (s *section) value(name string) (value string, found bool) {
	if at := slices.IndexFunc(s.fields, func(f field) bool { return f.name == name }); at >= 0 {
		return s.fields[at].value, true
	}
	return "", false
}

func (s *section) number(name string) float64 {
	value, _ := s.value(name)
	n, _ := strconv.ParseFloat(value, 64)
	return n
}

func (s *section) add(fields []field) {
	for _, f := range fields {
		before, found := s.value(f.name)
		switch {
		case !found:
		case strings.Contains(f.value, "="):
			f.value = addLists(s.name, before, f.value)
		case s.name == "Latencystats":
			f.value = combine("max", before, f.value)
		default:
			f.value = combine(f.name, before, f.value)
		}
		s.set([]field{f})
	}
}

// addLists combines two values such as "calls=2,usec=10,usec_per_call=5.00".
func addLists(sectionName, a, b string) string {
	parse := func(list string) (fields []field) {
		for item := range strings.SplitSeq(list, ",") {
			name, value, _ := strings.Cut(item, "=")
			fields = append(fields, field{name, value})
		}
		return fields
	}
	sum := section{sectionName, parse(a)}
	sum.add(parse(b))
	sum.derive()
	items := make([]string, len(sum.fields))
	for i, f := range sum.fields {
		items[i] = f.name + "=" + f.value
	}
	return strings.Join(items, ",")
}

func combine(name, a, b string) string {
	x, errA := strconv.ParseFloat(strings.TrimSuffix(a, "%"), 64)
	y, errB := strconv.ParseFloat(strings.TrimSuffix(b, "%"), 64)
	switch {
	case errA != nil || errB != nil:
		if b == "err" || a == "noeviction" { // a failure on any master counts, and so does eviction
			return b
		}
		return a
	case name == "maxmemory" && x*y == 0: // no limit
		return "0"
	case hasWord(name, leastWords) && y < x, hasWord(name, mostWords) && !hasWord(name, leastWords) && y > x:
		return b
	case hasWord(name, leastWords) || hasWord(name, mostWords):
		return a
	}
	_, decimals, _ := strings.Cut(a, ".")
	return strconv.FormatFloat(x+y, 'f', len(decimals), 64)
}

// derive sets the fields that follow from others.
func (s *section) derive() {
	for i := range s.fields {
		f := &s.fields[i]
		if exact, ok := strings.CutSuffix(f.name, "_human"); ok {
			f.value = humanBytes(s.number(exact))
		} else if f.name == "usec_per_call" {
			f.value = fmt.Sprintf("%.2f", s.number("usec")/max(s.number("calls"), 1))
		}
	}
}

// humanBytes spells a size as Redis does.
func humanBytes(n float64) string {
	if n < 1024 {
		return fmt.Sprintf("%.0fB", n)
	}
	units := "KMGTP"
	for n /= 1024; n >= 1024 && len(units) > 1; n /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.2f%c", n, units[0])
}
