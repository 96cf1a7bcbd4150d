package loader

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// pgComparisons has the built-in types. For those that are compared as text, [pgType.holds] allows one spelling.
var pgComparisons = map[uint32]comparison{
	pgtype.TextOID: {}, pgtype.VarcharOID: {}, pgtype.NameOID: {}, pgtype.UUIDOID: {}, pgtype.DateOID: {},
	pgtype.Int2OID: {}, pgtype.Int4OID: {}, pgtype.Int8OID: {}, pgtype.OIDOID: {},
	pgtype.BPCharOID: {padded: true}, pgtype.ByteaOID: {kind: asHex}, pgtype.BoolOID: {kind: asBoolean},
	pgtype.NumericOID: {kind: asDecimal}, pgtype.Float4OID: {kind: asFloat32}, pgtype.Float8OID: {kind: asFloat64},
	pgtype.TimestampOID: {kind: asLocalTime}, pgtype.TimestamptzOID: {kind: asInstant}, pgtype.InetOID: {kind: asAddress},
}

var (
	// pgCaseQuery tries É. It takes any other encoding to have all of its letters' cases, unless the locale is C.
	pgCaseQuery = &statement{sql: `SELECT CASE WHEN e IS NULL THEN datctype IN ('C', 'POSIX') ELSE lower(e) = e END
	FROM pg_catalog.pg_database, chr(CASE getdatabaseencoding() WHEN 'UTF8' THEN 201 END) e WHERE datname = current_database()`}
	pgTypeNameQuery = &statement{sql: "SELECT typname FROM pg_catalog.pg_type WHERE oid = $1"}
	// pgLooseCollationQuery names the collation $1, or else that of a table's column, if unequal bytes can be equal in it.
	pgLooseCollationQuery = &statement{sql: `SELECT collname FROM pg_catalog.pg_collation WHERE NOT collisdeterministic AND CASE $1::text
	WHEN '' THEN oid = (SELECT attcollation FROM pg_catalog.pg_attribute WHERE attrelid = $2 AND attnum = $3) ELSE collname = $1::text END`}
)

// compare goes by the type that Postgres gives each parameter of the query, and by the columns' collations.
func (c *pgConn) compare(ctx context.Context, l *Loader) ([]comparison, error) {
	letters, err := c.lowerAlphabet(ctx)
	if err != nil {
		return nil, err
	}
	all := l.comparisonsOfWording(letters)
	byParams := l.keyedNamespace() == "" // otherwise only a real key can find the query's tables
	if byParams {
		signature, err := c.describe(ctx, l.query, l.sampleArgs())
		if err != nil {
			return nil, err
		}
		for i, argument := range l.query.order {
			if l.pattern.params[argument].typ == typeText {
				found, err := c.compareType(ctx, signature.params[i])
				if err != nil {
					return nil, err
				}
				all[argument] = all[argument].merge(found)
			}
		}
	}
	for _, query := range l.keySources() {
		signature, err := c.describe(ctx, &statement{sql: query}, nil)
		if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Code[:2] == pgBadStatementClass {
			continue // whoever runs it reports that
		}
		if err == nil {
			err = l.eachTextColumn(all, signature.names, func(i int, w wording) (comparison, error) {
				return c.compareColumn(ctx, signature, i, w, byParams)
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (c *pgConn) compareColumn(ctx context.Context, s *pgSignature, i int, w wording, byParams bool) (comparison, error) {
	field := s.description.Fields[i]
	loose, err := c.query(ctx, pgLooseCollationQuery, nil, [][]byte{
		append([]byte{}, w.collation...), pgNumber(field.TableOID), pgNumber(uint32(field.TableAttributeNumber)),
	})
	switch {
	case err != nil:
		return comparison{}, err
	case len(loose) > 0:
		return comparison{unknown: "the collation " + string(loose[0][0]) + " is not deterministic"}, nil
	// These are not written as their casts to text are.
	case !byParams, slices.Contains([]uint32{pgtype.BPCharOID, pgtype.ByteaOID, pgtype.BoolOID}, s.columns[i].base):
		return c.compareType(ctx, s.columns[i])
	default:
		return comparison{}, nil
	}
}

func (c *pgConn) compareType(ctx context.Context, t pgType) (comparison, error) {
	if t.array {
		return unknownType("array"), nil
	}
	if known, ok := pgComparisons[t.base]; ok || t.labels != nil {
		return known, nil
	}
	rows, err := c.query(ctx, pgTypeNameQuery, nil, [][]byte{pgNumber(t.base)})
	if err != nil || len(rows) == 0 {
		return unknownType("that was dropped"), err
	}
	switch name := string(rows[0][0]); name {
	case "citext":
		letters, err := c.lowerAlphabet(ctx)
		return comparison{letters: letters}, err
	case "ltree":
		return comparison{}, nil
	default:
		return unknownType(name), nil
	}
}

// lowerAlphabet is that of lower(), and so of citext. In the C locale it knows only ASCII.
func (c *pgConn) lowerAlphabet(ctx context.Context) (*alphabet, error) {
	rows, err := c.query(ctx, pgCaseQuery, nil, nil)
	if err == nil && string(rows[0][0]) == "t" {
		return caselessASCII(), nil
	}
	return caseless(), err
}

func pgNumber(n uint32) []byte { return strconv.AppendUint(nil, uint64(n), 10) }
