package conf

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// isScalar is true of the types that the file writes as one value.
func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return false
	case reflect.Struct:
		return t == reflect.TypeFor[Jitter]()
	}
	return true
}

// parseScalar reads text into a field of any scalar type but text. Its error
// says what was wanted, and does not quote text.
func parseScalar(text string, into any) error {
	var ok bool
	var want string
	switch into := into.(type) {
	case *bool:
		*into, ok = truths[strings.ToLower(text)]
		want = "true or false"
	case *int:
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 32)
		*into, ok, want = int(n), err == nil && n >= 0, "a whole number from 0 to 2147483647"
	case *int64:
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
		*into, ok, want = n, err == nil, "a whole number"
	case *float64:
		n, err := strconv.ParseFloat(text, 64)
		*into, ok, want = n, err == nil, "a number such as 0.001"
	case *time.Duration:
		*into, ok = parseDuration(text)
		want = "a duration such as 500ms, 30s, 5m or 24h, of at most ten years"
	case *Bytes:
		*into, ok = parseBytes(text)
		want = "a size such as 512KB, 256MB or 2GB"
	case *Jitter:
		*into, ok = parseJitter(text)
		want = "a share from 0% to 100%, or a duration such as 30s"
	default:
		panic(fmt.Sprintf("conf: no parser for %T", into))
	}
	if !ok {
		return errors.New("want " + want)
	}
	return nil
}

var truths = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// maxDuration keeps a sum of a few settings and the clock from overflowing.
const maxDuration = 10 * 366 * 24 * time.Hour

var spacedUnit = regexp.MustCompile(`(\d)\s*(\pL+)\s*`)

func parseDuration(text string) (time.Duration, bool) {
	d, err := time.ParseDuration(spacedUnit.ReplaceAllString(text, "$1$2"))
	return d, err == nil && d >= 0 && d <= maxDuration
}

var size = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?$`)

// parseBytes takes every unit as a power of 1024, as redis.conf does for MB.
func parseBytes(text string) (Bytes, bool) {
	parts := size.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, false
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	n = math.Ldexp(n, 10*strings.Index(" kmgt", parts[2]))
	return Bytes(n), err == nil && n < 1<<62
}

func parseJitter(text string) (Jitter, bool) {
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		return Jitter{Fraction: percent / 100}, err == nil && percent >= 0 && percent <= 100
	}
	span, ok := parseDuration(text)
	return Jitter{Span: span}, ok
}
