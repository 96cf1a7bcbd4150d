package watch

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// mysqlColumn turns a column's values in the binlog into the text that a query would give.
type mysqlColumn struct {
	index    int
	kind     string // information_schema's data_type
	unsigned bool
	legacy   bool     // its character set is not UTF-8
	wide     bool     // nor does it write ASCII as UTF-8 does
	width    int      // in bytes, of a type whose trailing zeros the binlog leaves out
	labels   []string // of an enum
}

var enumLabel = regexp.MustCompile(`'((?:[^']|'')*)'`)

// newMySQLColumn takes the fields of information_schema.columns.
func newMySQLColumn(ordinal, dataType, columnType, charset, octets string) mysqlColumn {
	number, _ := strconv.Atoi(ordinal) // a bad one makes the index invalid, and the values unknown
	c := mysqlColumn{
		index: number - 1, kind: dataType, unsigned: strings.Contains(columnType, " unsigned"),
		legacy: charset != "" && !strings.HasPrefix(charset, "utf8"),
		wide:   slices.Contains([]string{"ucs2", "utf16", "utf16le", "utf32", "swe7"}, charset),
	}
	switch dataType {
	case "binary":
		c.width, _ = strconv.Atoi(octets)
	case "uuid", "inet6":
		c.width = 16
	case "inet4":
		c.width = 4
	case "enum":
		c.labels = []string{""}
		for _, match := range enumLabel.FindAllStringSubmatch(columnType, -1) {
			c.labels = append(c.labels, strings.NewReplacer("''", "'", `\\`, `\`).Replace(match[1]))
		}
	}
	return c
}

// cell is unknown for a value that cannot be spelled with certainty.
func (c mysqlColumn) cell(row []any, skipped []int) cell {
	if c.index < 0 || c.index >= len(row) || slices.Contains(skipped, c.index) {
		return cell{}
	}
	switch value := row[c.index].(type) {
	case nil:
		return cell{known: true, null: true}
	case string:
		return c.text(value)
	case []byte:
		return c.text(string(value))
	case int8:
		return c.integer(int64(value), 8)
	case int16:
		return c.integer(int64(value), 16)
	case int32:
		if c.kind == "mediumint" {
			return c.integer(int64(value), 24)
		}
		return c.integer(int64(value), 32)
	case int64:
		return c.integer(value, 64)
	case int, uint8, uint16, uint32, uint64:
		return cell{known: true, text: fmt.Sprint(value)}
	}
	return cell{}
}

// integer undoes the sign that a binlog without binlog_row_metadata gives every number.
func (c mysqlColumn) integer(value int64, bits int) cell {
	switch {
	case c.kind == "enum" && value >= 0 && value < int64(len(c.labels)):
		return cell{known: true, text: c.labels[value]}
	case c.kind == "enum" || c.kind == "set":
		return cell{}
	case c.unsigned || c.kind == "bit":
		return cell{known: true, text: strconv.FormatUint(uint64(value)<<(64-bits)>>(64-bits), 10)}
	}
	return cell{known: true, text: strconv.FormatInt(value, 10)}
}

func (c mysqlColumn) text(value string) cell {
	if c.wide || c.legacy && strings.ContainsFunc(value, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return cell{}
	}
	value += strings.Repeat("\x00", max(c.width-len(value), 0))
	switch c.kind {
	case "uuid":
		id, err := uuid.FromBytes([]byte(value))
		return cell{known: err == nil, text: id.String()}
	case "inet4", "inet6":
		addr, ok := netip.AddrFromSlice([]byte(value))
		return cell{known: ok, text: addr.String()}
	}
	return cell{known: true, text: value}
}
