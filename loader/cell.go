package loader

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"time"
	"unicode/utf8"
)

// A cell is one value in a spelling that no longer depends on the engine.
type cell struct {
	kind kind
	text []byte
}

type kind byte

const (
	kindNull    kind = iota
	kindLiteral      // a number, true or false, as JSON writes it
	kindText
	kindJSON
	kindBytes
)

var (
	cellTrue  = cell{kindLiteral, []byte("true")}
	cellFalse = cell{kindLiteral, []byte("false")}
	// zeroDate is MySQL's. It is NULL in a value, but as an end it has passed.
	zeroDate = cell{kindNull, []byte("0000-00-00")}
)

// scratch holds the text of a row's converted cells. Growing it leaves earlier
// cells valid, in the old array.
type scratch []byte

// keep takes a slice that was made by appending to s, and returns the new part as a cell.
func (s *scratch) keep(k kind, grown []byte) cell {
	text := grown[len(*s):]
	*s = grown
	return cell{k, text}
}

func (s *scratch) integer(n int64) cell { return s.keep(kindLiteral, strconv.AppendInt(*s, n, 10)) }

// float writes the fewest digits that read back as f.
func (s *scratch) float(f float64, bits int) cell {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return cell{kindText, []byte("NaN")}
	case math.IsInf(f, 1):
		return cell{kindText, []byte("Infinity")}
	case math.IsInf(f, -1):
		return cell{kindText, []byte("-Infinity")}
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return s.keep(kindLiteral, strconv.AppendFloat(*s, f, 'e', -1, bits))
	default:
		return s.keep(kindLiteral, strconv.AppendFloat(*s, f, 'f', -1, bits))
	}
}

// decimal takes a number as a database writes it, keeping every digit.
func decimal(text []byte) cell {
	if len(text) == 0 || !isDigit(text[len(text)-1]) { // NaN or an infinity
		return cell{kindText, text}
	}
	for len(text) > 1 && text[0] == '0' && isDigit(text[1]) { // ZEROFILL
		text = text[1:]
	}
	return cell{kindLiteral, text}
}

const (
	sqlTimestamp   = "2006-01-02 15:04:05"
	localTimestamp = "2006-01-02T15:04:05.999999999"
)

var zonedLayouts = []string{sqlTimestamp + "Z07", sqlTimestamp + "Z07:00", time.RFC3339}

// timestamp rewrites SQL's spelling as RFC 3339: in UTC if it has an offset or
// isUTC says so, and otherwise with no offset. Text that names no instant,
// such as "infinity", stays as it is.
func (s *scratch) timestamp(text []byte, isUTC bool) cell {
	value := string(text)
	if len(value) > len(sqlTimestamp) && bytes.ContainsAny(text[len(sqlTimestamp):], "+-Z") {
		for _, layout := range zonedLayouts {
			if t, err := time.Parse(layout, value); err == nil {
				return s.keep(kindText, t.UTC().AppendFormat(*s, time.RFC3339Nano))
			}
		}
	} else if t, err := time.Parse(sqlTimestamp, value); err == nil {
		if isUTC {
			return s.keep(kindText, t.AppendFormat(*s, time.RFC3339Nano))
		}
		return s.keep(kindText, t.AppendFormat(*s, localTimestamp))
	}
	return cell{kindText, text}
}

func (c cell) appendJSON(dst []byte) []byte {
	switch c.kind {
	case kindNull:
		return append(dst, "null"...)
	case kindLiteral:
		return append(dst, c.text...)
	case kindBytes:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), c.text), '"')
	case kindJSON:
		// SQLite lets a JSON column hold anything, which then becomes a string.
		if buf := bytes.NewBuffer(dst); utf8.Valid(c.text) && json.Compact(buf, c.text) == nil {
			return buf.Bytes()
		}
	case kindText:
	}
	return appendJSONString(dst, c.text)
}

// appendJSONString escapes only what JSON requires, and replaces invalid UTF-8.
func appendJSONString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte("\uFFFD"))
	}
	dst = append(dst, '"')
	start := 0
	for i, c := range text {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(dst, text[start:i]...)
		start = i + 1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		}
	}
	return append(append(dst, text[start:]...), '"')
}
