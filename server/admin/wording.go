package admin

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

func loaderNames(st *status, include func(loaderStatus) bool) string {
	var names []string
	for _, l := range st.Loaders {
		if include(l) {
			names = append(names, l.Name)
		}
	}
	return listed("loader", names)
}

// watcherNames lists the loaders and computed patterns that follow a database's changes.
func watcherNames(st *status, database string) string {
	var names []string
	for _, c := range st.Computed {
		if c.Database == database {
			names = append(names, c.Name)
		}
	}
	loaders, computed := loaderNames(st, func(l loaderStatus) bool { return l.Database == database && l.Watched }), listed("computed pattern", names)
	if loaders != "" && computed != "" {
		return loaders + " and " + computed
	}
	return loaders + computed
}

// listed is "" for no names.
func listed(kind string, names []string) string {
	switch last := len(names) - 1; last {
	case -1:
		return ""
	case 0:
		return kind + " " + names[0]
	case 1, 2:
		return kind + "s " + strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return "its " + kind + "s"
}

// figure rounds a rate, and groups its digits.
func figure(rate float64) string {
	if rate > 0 && rate < 0.95 {
		return strconv.FormatFloat(max(rate, 0.1), 'f', 1, 64)
	}
	digits := strconv.FormatFloat(rate, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// percent never rounds some to none.
func percent(part, whole float64) string {
	share := 100 * part / whole
	if share > 0 && share < 1 {
		return figure(share) + "%"
	}
	return figure(math.Round(share)) + "%"
}

// some is a figure and a noun, in the plural unless that is 1.
func some(n float64, noun string) string {
	if figure(n) != "1" {
		noun += "s"
	}
	return figure(n) + " " + noun
}

// A sentence names a key by its start. A list has enough of it to ask about it, unless it is very long.
const (
	longestSaidKey   = 200
	longestListedKey = 16 << 10
)

// keyText makes a key's name fit to print. It is quoted as in Go if it could be misread, and keyNamed undoes that.
func keyText(name string) string {
	if name == "" || name[0] == '"' || name != strings.TrimSpace(name) || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}

func keyNamed(text string) string {
	if name, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return name
	}
	return text
}

func shortened(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
