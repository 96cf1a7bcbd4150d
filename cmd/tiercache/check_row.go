package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tiercache/conf"
	"tiercache/loader"
)

// How much of a collection is printed.
const (
	shownElements = 10
	shownLength   = 60
)

func rowText(row loader.Row, l *conf.Loader) string {
	switch {
	case l.Format.Collection():
		return collectionText(l.Format, row.Fields)
	case !row.Found && l.Missing != nil:
		return "no such row, so the reply is " + printable(*l.Missing)
	case !row.Found:
		return "no such row"
	case l.Format == conf.FormatHash:
		return fmt.Sprintf("a hash of %q", row.Fields)
	}
	return printable(string(row.Value))
}

// collectionText gives the size, and then a line for each of the first elements.
func collectionText(format conf.Format, fields [][]byte) string {
	noun, width := "member", 1
	switch format {
	case conf.FormatList:
		noun = "item"
	case conf.FormatZSet:
		width = 2
	case conf.FormatMap:
		noun, width = "field", 2
	}
	count := len(fields) / width
	if count == 0 {
		return fmt.Sprintf("an empty %s, so the key does not exist", format)
	}
	if count > 1 {
		noun += "s"
	}
	lines := []string{fmt.Sprintf("a %s of %d %s", format, count, noun)}
	for element := range slices.Chunk(fields[:width*min(count, shownElements)], width) {
		switch line := shortened(element[0]); format {
		case conf.FormatZSet:
			lines = append(lines, fmt.Sprintf("%s, score %s", line, element[1]))
		case conf.FormatMap:
			lines = append(lines, line+": "+shortened(element[1]))
		default:
			lines = append(lines, line)
		}
	}
	if count > shownElements {
		lines = append(lines, fmt.Sprintf("and %d more", count-shownElements))
	}
	return strings.Join(lines, "\n        ")
}

func shortened(text []byte) string {
	if len(text) <= shownLength {
		return fmt.Sprintf("%q", text)
	}
	return fmt.Sprintf("%q... (%d bytes)", text[:shownLength], len(text))
}

func endText(end, now time.Time) string {
	if end.IsZero() {
		return "never"
	}
	const day = 24 * 60 * 60
	text := end.UTC().Format(time.RFC3339Nano)
	if days := (end.Unix() - now.Unix()) / day; days >= 2 {
		return fmt.Sprintf("%s, in %d days", text, days)
	}
	return fmt.Sprintf("%s, in %v", text, max(0, end.Sub(now)).Round(time.Second))
}
