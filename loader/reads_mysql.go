package loader

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// Each of these takes a name's number, schema and name. Only with plain equalities does MariaDB open no other table.
const (
	mysqlRelationQuery = `SELECT ?, table_schema, table_name, table_type, 0
		FROM information_schema.tables WHERE table_schema = ? AND table_name = ?`
	mysqlColumnsQuery = `SELECT ?, column_name, coalesce(generation_expression, ''),
			CASE WHEN data_type LIKE '%int' THEN 'integer' ELSE coalesce(concat(collation_name, ''), concat(data_type, '')) END, ordinal_position
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ?`
	mysqlViewQuery = `SELECT ?, coalesce(view_definition, ''), '', '', 0
		FROM information_schema.views WHERE table_schema = ? AND table_name = ?`
	mysqlRoutineQuery = `SELECT ?, routine_schema, coalesce(routine_definition, ''), concat(routine_name, ' ', dtd_identifier), unix_timestamp(last_altered)
		FROM information_schema.routines WHERE routine_type = 'FUNCTION' AND routine_schema = ? AND routine_name = ?`
)

var mysqlSystemSchemas = strings.Fields(`information_schema performance_schema mysql sys`)

func (l *Loader) readsOnMySQL(ctx context.Context, db *sql.DB) (*Reading, error) {
	login := l.Database.logins.loads.Session()
	var ownSchema, ownUser string
	if err := db.QueryRowContext(ctx, "SELECT coalesce(database(), ''), substring_index(user(), '@', 1)").Scan(&ownSchema, &ownUser); err != nil {
		return nil, err
	}
	return l.follow(sqlContext{path: login.Database}, func(names []catalogName) ([]catalogEntry, error) {
		c := mysqlLookUp{db: db, names: names, entries: make([]catalogEntry, len(names))}
		c.ask(ctx, mysqlRelationQuery, func(n catalogName, e *catalogEntry) bool {
			if !n.called && slices.Contains(mysqlSystemSchemas, strings.ToLower(n.schemas)) {
				e.Relation = &relation{Kind: systemRelation}
			}
			return !n.called && e.Relation == nil
		}, func(e *catalogEntry, schema, name, kind, _ string) {
			e.Relation = &relation{Schema: schema, Name: name, Spelling: spellMySQL(name), Kind: relationKind(strings.ToLower(kind))}
			if schema != ownSchema || schema != login.Database {
				e.Relation.Spelling = spellMySQL(schema) + "." + e.Relation.Spelling
			}
			if kind == "BASE TABLE" || kind == "SYSTEM VERSIONED" {
				e.Relation.Kind = baseTable
			}
		})
		c.ask(ctx, mysqlColumnsQuery, ofKind(baseTable, plainView), func(e *catalogEntry, name, generated, family, _ string) {
			e.Relation.Columns = append(e.Relation.Columns, catalogColumn{Name: name, Spelling: spellMySQL(name), Family: family, Generated: generated})
		})
		c.ask(ctx, mysqlViewQuery, ofKind(plainView), func(e *catalogEntry, definition, _, _, _ string) { e.Relation.Definition = definition })
		c.ask(ctx, mysqlRoutineQuery, func(n catalogName, _ *catalogEntry) bool { return n.called }, func(e *catalogEntry, schema, body, header, altered string) {
			if header = schema + "." + header + " " + body; body == "" { // it is hidden from the user
				header += altered
			}
			e.Routines = []routine{{MaxArgs: math.MaxInt, Definition: header, Body: body, Path: schema}}
		})
		if ownUser != login.User { // or it sees every function that the loader may run
			c.findHiddenFunctions(ctx)
		}
		return c.entries, c.err
	})
}

func ofKind(kinds ...relationKind) func(catalogName, *catalogEntry) bool {
	return func(_ catalogName, e *catalogEntry) bool {
		return e.Relation != nil && slices.Contains(kinds, e.Relation.Kind)
	}
}

// A mysqlLookUp fills in entries, until it meets an error.
type mysqlLookUp struct {
	db      *sql.DB
	names   []catalogName
	entries []catalogEntry
	err     error
}

// ask runs a query for all the names that it applies to, in one round trip.
func (c *mysqlLookUp) ask(ctx context.Context, query string, applies func(catalogName, *catalogEntry) bool, take func(e *catalogEntry, a, b, c, d string)) {
	var branches []string
	var args []any
	for i, n := range c.names {
		// No name has a character of four bytes, and comparing with one is an error.
		if applies(n, &c.entries[i]) && !strings.ContainsFunc(n.schemas+n.name, func(r rune) bool { return r > 0xFFFF }) {
			branches, args = append(branches, query), append(args, i, n.schemas, n.name)
		}
	}
	if branches == nil || c.err != nil {
		return
	}
	rows, err := c.db.QueryContext(ctx, strings.Join(branches, " UNION ALL ")+" ORDER BY 5", args...)
	if c.err = err; err != nil {
		return
	}
	defer rows.Close()
	for rows.Next() {
		var i int
		var text [4]string
		if c.err = rows.Scan(&i, &text[0], &text[1], &text[2], &text[3]); c.err != nil {
			return
		}
		take(&c.entries[i], text[0], text[1], text[2], text[3])
	}
	c.err = rows.Err()
}

// bracketWords come before a bracket, but are no functions and are not reserved.
var bracketWords = strings.Fields(`against any some columns over json_table datetime nchar rollup cube sets offset end escape`)

// findHiddenFunctions tells a function that is built in from one that the catalog hides
// from this user, by how the server refuses to prepare a call. It logs no such error.
func (c *mysqlLookUp) findHiddenFunctions(ctx context.Context) {
	const noSchema, noFunction, noExecute = 1046, 1305, 1370
	for i, n := range c.names {
		if c.err != nil || !n.called || c.entries[i].Routines != nil || !plainWord.MatchString(n.name) ||
			mysqlReserved.MatchString(n.name) || slices.Contains(bracketWords, strings.ToLower(n.name)) {
			continue
		}
		var refusal *mysql.MySQLError
		switch prepared, err := c.db.PrepareContext(ctx, "SELECT "+n.name+"()"); {
		case err == nil:
			c.err = prepared.Close()
		case !errors.As(err, &refusal):
			c.err = err
		case refusal.Number == noSchema, refusal.Number == noFunction, refusal.Number == noExecute:
			c.entries[i].Routines = []routine{{MaxArgs: math.MaxInt}}
		}
	}
}

var plainWord = regexp.MustCompile(`^[\w$[:^ascii:]]+$`)

// mysqlReserved has the reserved words of either server that are likely as names.
var mysqlReserved = regexp.MustCompile(`(?i)^(add|all|before|both|by|call|case|change|character|check|column|condition|constraint|` +
	`cube|cursor|database|databases|default|desc|describe|empty|exit|explain|from|function|generated|grant|group|grouping|groups|in|index|` +
	`interval|is|key|keys|lag|lead|leave|left|library|like|limit|lines|load|lock|long|manual|match|mod|offset|on|option|order|out|over|` +
	`parallel|partition|precision|primary|procedure|range|rank|read|reads|real|references|release|repeat|replace|return|right|row|rows|` +
	`schema|schemas|select|set|show|signal|sql|ssl|stored|system|table|to|trigger|union|unique|update|usage|use|values|virtual|when|where|window|write)$`)

// spellMySQL quotes a name if it needs it.
func spellMySQL(name string) string {
	if placeholderName.MatchString(name) && !mysqlReserved.MatchString(name) {
		return name
	}
	return quoteMySQL(name)
}
