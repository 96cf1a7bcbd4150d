package loader

import (
	"fmt"
	"math/bits"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// A stored BIT arrives as its bytes, but some expressions of that type arrive
// as decimal digits: COALESCE gives 0 as the byte 48.

// A bitColumn is a BIT column of a result.
type bitColumn struct {
	index, width int
	name         string
	form         bitForm // of a value that reads either way
}

type bitForm byte

const (
	bitBytes bitForm = iota
	bitDigits
	bitEither
)

var (
	windowFunction = regexp.MustCompile(`(?i)\bOVER\b`)
	// digitFunction matches those that may give digits on MySQL.
	digitFunction = regexp.MustCompile(`(?i)\b(COALESCE|IFNULL|GREATEST|LEAST|MAX|MIN|ANY_VALUE|LAG|LEAD)\s*\(`)
)

func (c *mysqlConn) bitColumns(sql string, rows mysqlRows, types []mysqlType) (columns []bitColumn) {
	const binaryFlag = 128
	for i, t := range types {
		if t != mysqlBit {
			continue
		}
		// The driver reads a column's width and flags, but has no method for them. See TestBitExpressions.
		field := reflect.ValueOf(rows).Elem().FieldByName("rs").FieldByName("columns").Index(i)
		column := bitColumn{index: i, width: int(field.FieldByName("length").Uint()), name: rows.Columns()[i]}
		// MariaDB flags its digits, and its window functions' bytes too. MySQL flags nothing.
		switch flagged := c.mariaDB && field.FieldByName("flags").Uint()&binaryFlag != 0; {
		case flagged && !windowFunction.MatchString(sql):
			column.form = bitDigits
		case flagged, !c.mariaDB && digitFunction.MatchString(sql) && isComputed(sql, column.name):
			column.form = bitEither
		}
		columns = append(columns, column)
	}
	return columns
}

// isComputed reports whether a result's column is an expression, or the name that sql gives to one.
func isComputed(sql, name string) bool {
	alias := `(?i)(\)|\bEND)\s*(AS\s*)?["'\x60]?` + regexp.QuoteMeta(strings.ToValidUTF8(name, "")) + `($|[^\w$])`
	return strings.Contains(name, "(") || regexp.MustCompile(alias).MatchString(sql)
}

// number reads a value, and refuses to guess.
func (b bitColumn) number(s *scratch, value []byte) (cell, error) {
	var stored uint64
	for _, octet := range value {
		stored = stored<<8 | uint64(octet)
	}
	written, err := strconv.ParseUint(string(value), 10, 64)
	isDigits := err == nil && bits.Len64(written) <= b.width && (value[0] != '0' || len(value) == 1)
	isBytes := len(value) == (b.width+7)/8 && bits.Len64(stored) <= b.width
	switch {
	case isDigits && (!isBytes || b.form == bitDigits):
		return cell{kindLiteral, value}, nil
	case len(value) > 8, isDigits && b.form == bitEither:
		return cell{}, fmt.Errorf("%w: add + 0 to %s", errUnclearBit, b.name)
	default:
		return s.keep(kindLiteral, strconv.AppendUint(*s, stored, 10)), nil
	}
}
