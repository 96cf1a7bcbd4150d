package loader

import (
	"bytes"
	"context"
	"encoding/hex"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A pgType is what matters here about a Postgres type.
type pgType struct {
	base   uint32 // the OID under any domains and arrays
	array  bool
	labels []string // an enum's values
}

// plainOIDs are common types that need no look in the catalog.
var plainOIDs = []uint32{
	pgtype.BoolOID, pgtype.ByteaOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID,
	pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID, pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID,
	pgtype.NameOID, pgtype.UUIDOID, pgtype.JSONOID, pgtype.JSONBOID, pgtype.DateOID, pgtype.TimeOID,
	pgtype.TimestampOID, pgtype.TimestamptzOID, pgtype.IntervalOID, pgVoidOID,
}

const (
	pgVoidOID  = 2278
	maxPgTypes = 10_000
)

// pgTypes remembers one database's other types.
type pgTypes struct {
	mu    sync.Mutex
	known map[uint32]pgType
}

// pgTypeQuery follows a type through domains and arrays, and gives a row for each label if it ends at an enum.
var pgTypeQuery = &statement{sql: `
WITH RECURSIVE chain(oid, is_array, depth) AS (
	SELECT $1::oid, false, 0
	UNION ALL
	SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END, c.is_array OR t.typtype <> 'd', c.depth + 1
	FROM chain c JOIN pg_catalog.pg_type t ON t.oid = c.oid
	WHERE t.typtype = 'd' OR t.typoutput = 'pg_catalog.array_out'::regproc AND t.typdelim = ',' AND NOT c.is_array
)
SELECT c.oid, c.is_array, e.enumlabel
FROM (SELECT * FROM chain ORDER BY depth DESC LIMIT 1) c LEFT JOIN pg_catalog.pg_enum e ON e.enumtypid = c.oid`}

// learn reads the description's uncommon types from the catalog. It reads a
// parameter's again each time, since an enum can gain labels.
func (ts *pgTypes) learn(ctx context.Context, c *pgConn, d *pgconn.StatementDescription) (*pgSignature, error) {
	oids := slices.Compact(slices.Clone(d.ParamOIDs))
	for _, field := range d.Fields {
		if _, ok := ts.find(field.DataTypeOID); !ok {
			oids = append(oids, field.DataTypeOID)
		}
	}
	learnt := map[uint32]pgType{}
	for _, oid := range oids {
		if slices.Contains(plainOIDs, oid) {
			continue
		}
		rows, err := c.query(ctx, pgTypeQuery, nil, [][]byte{pgNumber(oid)})
		if err != nil {
			return nil, err
		}
		base, err := strconv.ParseUint(string(rows[0][0]), 10, 32)
		if err != nil {
			return nil, err
		}
		t := pgType{base: uint32(base), array: string(rows[0][1]) == "t"}
		for _, row := range rows {
			if row[2] != nil {
				t.labels = append(t.labels, string(row[2]))
			}
		}
		learnt[oid] = t
	}
	ts.remember(learnt)
	if signature := ts.signature(d); signature != nil {
		return signature, nil
	}
	return ts.learn(ctx, c, d) // the types were forgotten to make room
}

func (ts *pgTypes) remember(learnt map[uint32]pgType) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.known == nil || len(ts.known) > maxPgTypes {
		ts.known = map[uint32]pgType{}
	}
	for oid, t := range learnt {
		ts.known[oid] = t
	}
}

func (ts *pgTypes) find(oid uint32) (pgType, bool) {
	if slices.Contains(plainOIDs, oid) {
		return pgType{base: oid}, true
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t, ok := ts.known[oid]
	return t, ok
}

// A pgSignature is the types of a statement's parameters and columns.
type pgSignature struct {
	description     *pgconn.StatementDescription
	params, columns []pgType
	names           []string
}

// signature returns nil if d has a type that is yet to be learnt.
func (ts *pgTypes) signature(d *pgconn.StatementDescription) *pgSignature {
	s := &pgSignature{description: d, names: []string{}}
	for _, oid := range d.ParamOIDs {
		t, ok := ts.find(oid)
		if !ok {
			return nil
		}
		s.params = append(s.params, t)
	}
	for _, field := range d.Fields {
		t, ok := ts.find(field.DataTypeOID)
		if !ok {
			return nil
		}
		s.columns, s.names = append(s.columns, t), append(s.names, field.Name)
	}
	return s
}

func (g *pgSignature) describes(d *pgconn.StatementDescription) bool {
	return g != nil && slices.Equal(g.description.ParamOIDs, d.ParamOIDs) && slices.Equal(g.description.Fields, d.Fields)
}

// holds reports whether each parameter's type can hold its argument.
func (g *pgSignature) holds(s *statement, args []arg) bool {
	if s.keysOnly { // its arguments come from columns, in Postgres's own spelling
		return true
	}
	for i, argument := range s.order {
		if !g.holdsAt(i, args[argument]) {
			return false
		}
	}
	return true
}

func (g *pgSignature) holdsAt(placeholder int, a arg) bool {
	return a.null || g.params[placeholder].holds(a.text)
}

// widened returns s with bigint for each smaller integer that cannot hold its argument, or nil if there is none.
func (g *pgSignature) widened(s *statement, args []arg) *statement {
	var oids []uint32
	for i, argument := range s.order {
		t, text := g.params[i], args[argument].text
		if _, isInt := canonicalInt(text); isInt && !g.holdsAt(i, args[argument]) && (t.base == pgtype.Int2OID || t.base == pgtype.Int4OID) {
			if oids == nil {
				oids = slices.Clone(g.description.ParamOIDs)
			}
			oids[i] = pgtype.Int8OID
		}
	}
	if oids == nil {
		return nil
	}
	return &statement{sql: s.sql, order: s.order, settings: s.settings, paramOIDs: oids}
}

var decimalSyntax = regexp.MustCompile(`^-?[0-9]{1,1000}(\.[0-9]{1,1000})?$`)

// holds accepts one spelling of each integer, uuid and date: with two, one row
// would have two keys, and deleting one would leave the other stale.
func (t pgType) holds(text string) bool {
	within := func(low, high int64) bool {
		n, ok := canonicalInt(text)
		return ok && low <= n && n <= high
	}
	switch {
	case t.array:
		return true
	case t.labels != nil:
		return slices.Contains(t.labels, text)
	}
	switch t.base {
	case pgtype.Int2OID:
		return within(math.MinInt16, math.MaxInt16)
	case pgtype.Int4OID:
		return within(math.MinInt32, math.MaxInt32)
	case pgtype.Int8OID:
		return within(math.MinInt64, math.MaxInt64)
	case pgtype.OIDOID:
		return within(0, math.MaxUint32)
	case pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID:
		return decimalSyntax.MatchString(text)
	case pgtype.UUIDOID:
		return canonicalUUID(text)
	case pgtype.BoolOID:
		return boolean(text) != nil
	case pgtype.DateOID:
		day, err := time.Parse(time.DateOnly, text)
		return err == nil && day.Year() > 0
	default:
		return true
	}
}

// encode returns the arguments as Postgres reads them, reusing values and buf.
func (g *pgSignature) encode(values *[][]byte, buf *scratch, s *statement, args []arg) [][]byte {
	// The spare byte makes an empty text differ from nil, which is NULL.
	*values, *buf = (*values)[:0], append((*buf)[:0], 0)
	for i, argument := range s.order {
		var value []byte
		switch a, t := args[argument], g.params[i]; {
		case a.null:
		case t.base == pgtype.ByteaOID && !t.array && !s.keysOnly:
			value = buf.keep(kindText, hex.AppendEncode(append(*buf, `\x`...), []byte(a.text))).text
		default:
			value = buf.keep(kindText, append(*buf, a.text...)).text
		}
		*values = append(*values, value)
	}
	return *values
}

// cell converts a value from Postgres's text format.
func (t pgType) cell(s *scratch, text []byte) cell {
	if text == nil {
		return cell{}
	}
	if t.array {
		return s.keep(kindJSON, appendPgArray(*s, pgType{base: t.base}, text))
	}
	switch t.base {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID:
		return decimal(text)
	case pgtype.BoolOID:
		if string(text) == "t" {
			return cellTrue
		}
		return cellFalse
	case pgtype.JSONOID, pgtype.JSONBOID:
		return cell{kindJSON, text}
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		return s.timestamp(text, false)
	case pgtype.ByteaOID:
		if decoded, err := hex.AppendDecode(*s, bytes.TrimPrefix(text, []byte(`\x`))); err == nil {
			return s.keep(kindBytes, decoded)
		}
	}
	return cell{kindText, text}
}

// appendPgArray rewrites an array such as {{1,NULL},{"a\"b",c}} as JSON.
func appendPgArray(dst []byte, element pgType, text []byte) []byte {
	var converted scratch
	unquoted := []byte{}
	// Bounds such as [0:1]= may come first.
	for i := max(0, bytes.IndexByte(text, '{')); i < len(text); i++ {
		converted = converted[:0]
		switch text[i] {
		case '{':
			dst = append(dst, '[')
		case '}':
			dst = append(dst, ']')
		case ',':
			dst = append(dst, ',')
		case '"':
			unquoted = unquoted[:0]
			for i++; i < len(text)-1 && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
				unquoted = append(unquoted, text[i])
			}
			dst = element.cell(&converted, unquoted).appendJSON(dst)
		default:
			word := text[i:]
			if end := bytes.IndexAny(word, ",}"); end >= 0 {
				word = word[:end]
			}
			if i += len(word) - 1; string(word) == "NULL" {
				word = nil
			}
			dst = element.cell(&converted, word).appendJSON(dst)
		}
	}
	return dst
}
