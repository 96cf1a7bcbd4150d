package loader

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"tiercache/conf"
)

// maxScoreLen is the longest text of a score.
const maxScoreLen = len("-1.7976931348623157e+308")

// A collection gathers the elements of a set, zset, list or map, as Redis would from one command for each row.
type collection struct {
	format    conf.Format
	elements  []element
	positions map[string]int // in elements, by name; a list has none
	size      int
}

type element struct {
	name  []byte // the member, item or field
	value []byte // of a map's field
	score float64
}

func newCollection(format conf.Format) *collection {
	c := &collection{format: format}
	if format != conf.FormatList {
		c.positions = map[string]int{}
	}
	return c
}

// add takes the value's cells of one row, none of them NULL.
func (c *collection) add(cells []cell) error {
	name := cells[0].text
	at, repeated := c.positions[string(name)]
	if !repeated {
		if at = len(c.elements); at == conf.MaxElements {
			return errManyElements
		}
		c.size += len(name)
		c.elements = append(c.elements, element{name: append([]byte{}, name...)})
		if c.positions != nil {
			c.positions[string(name)] = at
		}
	}
	switch e := &c.elements[at]; c.format {
	case conf.FormatZSet:
		var ok bool
		if e.score, ok = parseScore(cells[1].text); !ok {
			return fmt.Errorf("%w: %.40q", errBadScore, cells[1].text)
		}
		if !repeated {
			c.size += maxScoreLen
		}
	case conf.FormatMap:
		c.size += len(cells[1].text) - len(e.value)
		e.value = append([]byte{}, cells[1].text...)
	}
	if c.size > maxResult {
		return errTooLarge
	}
	return nil
}

// fields returns the elements as [Row.Fields] has them.
func (c *collection) fields() [][]byte {
	if c.format == conf.FormatZSet {
		slices.SortFunc(c.elements, func(a, b element) int {
			if a.score != b.score {
				return cmp.Compare(a.score, b.score)
			}
			return bytes.Compare(a.name, b.name)
		})
	}
	fields := make([][]byte, 0, len(c.elements)*valueColumns(c.format))
	for _, e := range c.elements {
		switch fields = append(fields, e.name); c.format {
		case conf.FormatZSet:
			fields = append(fields, scoreText(e.score))
		case conf.FormatMap:
			fields = append(fields, e.value)
		}
	}
	return fields
}

// parseScore reads a number, or a time as its Unix seconds.
func parseScore(text []byte) (float64, bool) {
	if score, err := strconv.ParseFloat(string(text), 64); err == nil {
		return score, !math.IsNaN(score)
	}
	t, ok := parseInstant(text)
	if t.Nanosecond() == 0 {
		return float64(t.Unix()), ok
	}
	// One division rounds once, to the float that the decimal would give.
	return (float64(t.Unix())*1e6 + float64(t.Nanosecond())/1e3) / 1e6, ok
}

func scoreText(score float64) []byte {
	switch {
	case math.IsInf(score, 1):
		return []byte("inf")
	case math.IsInf(score, -1):
		return []byte("-inf")
	case score == 0: // or -0
		return []byte("0")
	default:
		return strconv.AppendFloat(nil, score, 'g', -1, 64)
	}
}
