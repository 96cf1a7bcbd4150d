package loader

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"math/big"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A comparison is how a query compares one parameter with its column. Taking
// too many values for equal costs a false positive or a refused key. Taking too
// few gives a wrong row.
type comparison struct {
	kind    valueKind
	padded  bool      // trailing spaces count for nothing
	trimmed bool      // nor do leading ones
	letters *alphabet // nil if each character equals only itself
	// lenient is for MySQL, which finds a number in any text: 7 in "7up", and 0 in "up".
	lenient bool
	// wildcards are the characters that make a value a pattern, as under LIKE. It then has no one row.
	wildcards string
	unknown   string // why none of this describes it
	remedy    string // for unknown, if there is a particular one
}

type valueKind byte

const (
	asText valueKind = iota
	asHex            // Postgres's bytea
	asBoolean
	asDecimal
	asNumber // a decimal that meets text as a float
	asFloat32
	asFloat64
	asDate
	asLocalTime
	asInstant
	asAddress
)

func (c comparison) exact() bool {
	return c.kind == asText && !c.padded && !c.trimmed && c.letters == nil && c.wildcards == ""
}

// merge combines what its type and its column say of a parameter.
func (c comparison) merge(other comparison) comparison {
	c.kind, c.unknown, c.padded = cmp.Or(c.kind, other.kind), cmp.Or(c.unknown, other.unknown), c.padded || other.padded
	c.letters = cmp.Or(c.letters, other.letters)
	return c
}

// identity is equal for two comparisons that spell alike.
func (c comparison) identity() string {
	return fmt.Sprintln(c.kind, c.padded, c.trimmed, c.lenient, c.letters.id(), c.wildcards, c.unknown != "")
}

// spell returns the first spelling of a column's value that q admits. Values
// that compare equal give the same one.
func (c comparison) spell(q *param, value string) (string, bool) {
	switch q.typ {
	case typeInt:
		return q.first(c.integer(value))
	case typeUUID:
		return q.first(uuidText(value))
	case typeText:
	}
	switch c.kind {
	case asHex:
		value = unhex(value)
	case asBoolean:
		if truth := boolean(value); truth != nil {
			return q.first(truth...)
		}
	case asDecimal, asNumber, asFloat32, asFloat64:
		if number, ok := c.number(value); ok {
			return spellNumber(q, number)
		}
		if c.lenient {
			return "", false
		}
	case asDate, asLocalTime, asInstant:
		return q.first(c.times(value)...)
	case asAddress:
		return q.first(addresses(value)...)
	case asText:
	}
	if c.letters != nil {
		value = c.letters.fold(value)
	}
	if strings.ContainsAny(value, c.wildcards) {
		return "", false
	}
	if c.trimmed {
		value = strings.Trim(value, " ")
	} else if c.padded {
		value = strings.TrimRight(value, " ")
	}
	if q.admits(value) {
		return value, true
	}
	return c.letters.variant(q, value)
}

// boolean lists the spellings of a value that Postgres reads as a boolean.
func boolean(value string) []string {
	word := strings.ToLower(strings.TrimSpace(value))
	begins := func(whole string) bool { return word != "" && strings.HasPrefix(whole, word) }
	switch {
	case word == "1", word == "on", begins("true"), begins("yes"):
		return []string{"true", "1", "t", "yes", "y", "on"}
	case word == "0", word == "of", word == "off", begins("false"), begins("no"):
		return []string{"false", "0", "f", "no", "n", "off"}
	default:
		return nil
	}
}

// unhex reads bytea as Postgres writes it, and leaves other text alone.
func unhex(value string) string {
	if digits, ok := strings.CutPrefix(value, `\x`); ok {
		if decoded, err := hex.DecodeString(digits); err == nil {
			return string(decoded)
		}
	}
	return value
}

// uuidText also reads the 16 bytes of a binary column.
func uuidText(value string) string {
	if canonicalUUID(value) {
		return value
	}
	if value = unhex(value); len(value) == len(uuid.UUID{}) {
		return uuid.UUID([]byte(value)).String()
	}
	if id, err := uuid.Parse(strings.TrimRight(value, " ")); err == nil {
		return id.String()
	}
	return ""
}

// The limits keep the work on a client's key small.
var (
	numberPrefix = regexp.MustCompile(`^[+-]?(\d{1,1000}\.?\d{0,1000}|\.\d{1,1000})([eE][+-]?\d{1,3})?`)
	dateSyntax   = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
)

// integer returns the int parameter that equals value, whatever its column's type.
func (c comparison) integer(value string) string {
	if _, ok := canonicalInt(value); ok {
		return value
	}
	switch truth := boolean(value); {
	case c.lenient && dateSyntax.MatchString(value):
		value = strings.ReplaceAll(value, "-", "")
	case c.lenient:
		value = cmp.Or(numberPrefix.FindString(strings.TrimSpace(value)), "0")
	case truth != nil:
		value = truth[1]
	}
	number, _ := comparison{kind: asDecimal}.number(unhex(value))
	return number
}

// number returns the shortest plain spelling of value.
func (c comparison) number(value string) (string, bool) {
	if value = strings.TrimSpace(value); numberPrefix.FindString(value) != value {
		return "", false
	}
	exact, ok := new(big.Rat).SetString(value)
	switch {
	case !ok:
		return "", false
	case c.kind == asFloat32:
		f, _ := exact.Float32()
		return strconv.FormatFloat(float64(f), 'f', -1, 32), true
	case c.kind == asFloat64, c.kind == asNumber && !exact.IsInt():
		f, _ := exact.Float64()
		return strconv.FormatFloat(f, 'f', -1, 64), true
	}
	scale, _ := exact.FloatPrec()
	return exact.FloatString(scale), true
}

// spellNumber adds the zeros that a regex such as \d+\.\d\d or \d{5} asks for.
func spellNumber(q *param, number string) (string, bool) {
	const maxZeros = 20
	if q.admits(number) {
		return number, true
	}
	fraction := number
	if !strings.Contains(number, ".") {
		fraction += "."
	}
	for zeros := "0"; len(zeros) <= maxZeros; zeros += "0" {
		if q.admits(fraction + zeros) {
			return fraction + zeros, true
		}
		if number[0] != '-' && q.admits(zeros+number) {
			return zeros + number, true
		}
	}
	return "", false
}

// timeLayouts are in order of preference. Parsing takes a fraction after any seconds.
var timeLayouts = []string{
	localTimestamp, time.RFC3339Nano, sqlTimestamp + ".999999999", sqlTimestamp + ".999999999-07", sqlTimestamp + "Z07:00",
	"2006-01-02T15:04", "2006-01-02 15:04", time.DateOnly, "20060102150405", "20060102",
}

// times lists the spellings of a date or time, the one that a JSON value has first.
func (c comparison) times(value string) (spellings []string) {
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, value)
		if err != nil {
			continue
		}
		// Engines differ on an offset for a column that has none, and on how they round.
		if _, offset := t.Zone(); offset != 0 && (c.kind != asInstant || c.lenient) || t.Nanosecond()%1000 != 0 {
			return nil
		}
		preferred := map[valueKind]string{asDate: time.DateOnly, asLocalTime: localTimestamp, asInstant: time.RFC3339Nano}[c.kind]
		for _, layout := range append([]string{preferred}, timeLayouts...) {
			text := t.UTC().Format(layout)
			if back, err := time.Parse(layout, text); err == nil && back.Equal(t) {
				spellings = append(spellings, text)
			}
		}
		break
	}
	return spellings
}

// addresses lists the spellings of Postgres's inet.
func addresses(value string) []string {
	prefix, err := netip.ParsePrefix(value)
	if addr, addrErr := netip.ParseAddr(value); addrErr == nil {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch {
	case err != nil:
		return nil
	case prefix.IsSingleIP():
		return []string{prefix.Addr().String(), prefix.String()}
	default:
		return []string{prefix.String()}
	}
}
