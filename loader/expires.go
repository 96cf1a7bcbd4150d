package loader

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxUnixSeconds is in the year 5138. As milliseconds it is in 1973.
const maxUnixSeconds = 1e11

// longAgo stands for any end that is not after it, since the zero time means no end.
var longAgo = time.Unix(0, 0).UTC()

// parseEnd reads a cell of the column that `expires` names. It returns the zero time for no end.
func parseEnd(c cell) (time.Time, error) {
	switch {
	case bytes.HasPrefix(c.text, zeroDate.text):
		return longAgo, nil
	case c.kind == kindNull:
		return time.Time{}, nil
	}
	if end, ok := parseInstant(c.text); ok {
		if end.Before(longAgo) {
			return longAgo, nil
		}
		return end, nil
	}
	// This also reads Postgres's infinity and -infinity.
	switch seconds, err := strconv.ParseFloat(string(c.text), 64); {
	case err != nil, math.IsNaN(seconds):
		return time.Time{}, fmt.Errorf("%w: %.40q", errBadEnd, c.text)
	case math.IsInf(seconds, 1):
		return time.Time{}, nil
	case seconds >= maxUnixSeconds:
		return time.Time{}, fmt.Errorf("%w: %.40s", errMilliseconds, c.text)
	default:
		return time.UnixMicro(int64(math.Round(max(0, seconds) * 1e6))).UTC(), nil
	}
}

// instantSyntax covers the three engines' dates and timestamps, and RFC 3339.
var instantSyntax = regexp.MustCompile(`^(\d{4,7})-(\d\d)-(\d\d)` +
	`(?:[ T]([01]\d|2[0-4]):([0-5]\d)(?::([0-5]\d)(?:\.(\d+))?)?` +
	` ?(?:[Zz]|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?)?( BC)?$`)

// parseInstant takes a time with no offset to be in UTC, as every session's own time is.
func parseInstant(text []byte) (time.Time, bool) {
	m := instantSyntax.FindStringSubmatch(string(text))
	if m == nil {
		return time.Time{}, false
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // 0 for a part that is left out
		return n
	}
	year, month, day := number(m[1]), time.Month(number(m[2])), number(m[3])
	if m[11] != "" {
		year = 1 - year
	}
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	if date.Month() != month || date.Day() != day {
		return time.Time{}, false
	}
	offset := 60*number(m[9]) + number(m[10])
	if m[8] == "-" {
		offset = -offset
	}
	nanoseconds := number((m[7] + strings.Repeat("0", 9))[:9])
	return time.Date(year, month, day, number(m[4]), number(m[5])-offset, number(m[6]), nanoseconds, time.UTC), true
}
