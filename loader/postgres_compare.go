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
	// pgDefinitionsQuery gives the SQL of the views and functions with the names in $1, apart from those of Postgres and its extensions.
	pgDefinitionsQuery = &statement{sql: `SELECT pg_get_viewdef(oid) FROM pg_catalog.pg_class
	WHERE relname = ANY (string_to_array($1, ',')::name[]) AND relkind IN ('v', 'm') AND oid >= 16384
	UNION ALL SELECT pg_get_functiondef(p.oid) FROM pg_catalog.pg_proc p
	WHERE proname = ANY (string_to_array($1, ',')::name[]) AND prokind = 'f' AND p.oid >= 16384 AND NOT EXISTS (
		SELECT FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
	LIMIT 256`}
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
	found := l.newSurvey(letters)
	byParams := l.keyedNamespace() == "" // otherwise only a real key can find the query's tables
	if byParams {
		signature, err := c.describe(ctx, l.query, l.sampleArgs())
		if err != nil {
			return nil, err
		}
		for i, argument := range l.query.order {
			if f := found.params[argument]; f != nil {
				if f.ofType, err = c.compareType(ctx, signature.params[i]); err != nil {
					return nil, err
				}
			}
		}
	}
	for _, source := range found.sources {
		signature, err := c.describe(ctx, &statement{sql: source.query}, nil)
		if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Code[:2] == pgBadStatementClass {
			continue // whoever runs it reports that
		}
		if err == nil {
			err = found.addColumns(source, signature.names, func(i int, f *finding) (comparison, error) {
				return c.compareColumn(ctx, signature, i, f, byParams)
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return found.conclude(func(names string) (definitions []string, err error) {
		rows, err := c.query(ctx, pgDefinitionsQuery, nil, [][]byte{[]byte(names)})
		for _, row := range rows {
			definitions = append(definitions, string(row[0]))
		}
		return definitions, err
	})
}

func (c *pgConn) compareColumn(ctx context.Context, s *pgSignature, i int, f *finding, byParams bool) (comparison, error) {
	field := s.description.Fields[i]
	loose, err := c.query(ctx, pgLooseCollationQuery, nil, [][]byte{
		append([]byte{}, f.collation...), pgNumber(field.TableOID), pgNumber(uint32(field.TableAttributeNumber)),
	})
	switch {
	case err != nil:
		return comparison{}, err
	case len(loose) > 0:
		return comparison{unknown: "the collation " + string(loose[0][0]) + " is not deterministic"}, nil
	}
	column, err := c.compareType(ctx, s.columns[i])
	switch base := s.columns[i].base; {
	case err != nil, !byParams:
		return column, err
	case base == pgtype.DateOID && (f.ofType.kind == asLocalTime || f.ofType.kind == asInstant):
		return comparison{kind: asDate}, nil
	case f.mixed && column.letters != f.ofType.letters && (f.ofType.letters != nil || !f.caseless):
		return comparison{unknown: "it meets both text and citext"}, nil
	// These are not written as their casts to text are.
	case slices.Contains([]uint32{pgtype.BPCharOID, pgtype.ByteaOID, pgtype.BoolOID}, base):
		return f.ofType.merge(column), nil
	default:
		return f.ofType, nil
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
