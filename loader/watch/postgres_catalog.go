package watch

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// postgresTable is a watched table as the catalog has it.
type postgresTable struct {
	rules []*rule
	// identity holds the columns whose old values every partition logs.
	identity map[string]bool
}

// postgresRelation is a watched table or one of its partitions.
type postgresRelation struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Line is itself and the tables that it is a partition of, any of which the stream may name for it.
	Line []uint32 `json:"line"`
	// Version changes with DDL that can change rows without a word in the stream.
	Version   string   `json:"version"`
	Columns   []string `json:"columns"` // those that the stream can carry
	Identity  []string `json:"identity"`
	Full      bool     `json:"full"`
	Published bool     `json:"published"`
	Filtered  []string `json:"filtered"` // those in Line that are published with a row filter
}

const postgresSettingsQuery = `
SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), quote_ident(current_user),
	(SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = current_user)
		OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')),
	p.xmin::text, coalesce(p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate, false),
	to_regclass('pg_publication_namespace') IS NULL
FROM (SELECT) one LEFT JOIN pg_publication p ON p.pubname = $1`

// The table comes first. pg_publication_tables would be shorter, but from
// Postgres 16 on it waits for the lock of every published table. A partition's
// file is part of its version because truncating it is not published through the root.
const postgresTableQuery = `
WITH RECURSIVE %s tree(oid, depth) AS (
	SELECT to_regclass($2)::oid, 0
	UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid
), line(oid, member) AS (
	SELECT oid, oid FROM tree UNION SELECT oid, relid::oid FROM tree, pg_partition_ancestors(oid)
), listing(oid, id, member, entry) AS (
	SELECT line.oid, r.oid, member, to_jsonb(r) FROM line JOIN pg_publication_rel r ON prrelid = member
		JOIN pg_publication p ON p.oid = prpubid AND pubname = $1
	UNION ALL SELECT line.oid, n.oid, member, NULL FROM line JOIN pg_class m ON m.oid = member
		JOIN pg_publication_namespace n ON pnnspid = relnamespace JOIN pg_publication p ON p.oid = pnpubid AND pubname = $1
	UNION ALL SELECT tree.oid, p.oid, tree.oid, NULL FROM tree JOIN pg_publication p ON puballtables AND pubname = $1
)
SELECT json_agg(json_build_object(
	'oid', c.oid::bigint, 'name', c.oid::regclass::text, 'kind', c.relkind,
	'line', ARRAY(SELECT member::bigint FROM line WHERE oid = c.oid ORDER BY 1),
	'version', concat(CASE WHEN depth > 0 THEN c.relfilenode END,
		ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
		ARRAY(SELECT id FROM listing WHERE oid = c.oid ORDER BY 1)),
	'columns', ARRAY(SELECT attname FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
		AND NOT EXISTS (SELECT FROM listing JOIN pg_attribute m ON m.attrelid = member AND m.attname = a.attname
			WHERE oid = c.oid AND entry->>'prattrs' IS NOT NULL AND NOT entry->'prattrs' @> to_jsonb(m.attnum)) ORDER BY attnum),
	'identity', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
		AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) WHERE indrelid = c.oid AND indimmediate
		AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END ORDER BY attnum),
	'full', c.relreplident = 'f',
	'published', c.relpersistence = 'p' AND EXISTS (SELECT FROM listing WHERE oid = c.oid),
	'filtered', ARRAY(SELECT member::regclass::text FROM listing WHERE oid = c.oid AND entry->>'prqual' IS NOT NULL ORDER BY 1)
) ORDER BY depth, c.oid)
FROM tree JOIN pg_class c USING (oid)`

// noSchemaPublications stands in for a catalog that came with Postgres 15, as
// reading pg_publication_rel through JSON does for its newer columns.
const noSchemaPublications = `pg_publication_namespace(oid, pnpubid, pnnspid) AS (SELECT 0::oid, 0::oid, 0::oid),`

func (p *postgres) inspect(ctx context.Context) (*catalog, error) {
	found := &catalog{definitions: map[string]string{}}
	version, standIn, err := p.inspectServer(ctx, found)
	if err != nil {
		return nil, err
	}
	tables := map[uint32][]*postgresTable{}
	for _, name := range p.plan.tableNames() {
		var text sql.NullString
		if err := p.db.QueryRowContext(ctx, fmt.Sprintf(postgresTableQuery, standIn), publication, name).Scan(&text); err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
		var relations []postgresRelation
		if text.Valid {
			if err := json.Unmarshal([]byte(text.String), &relations); err != nil {
				return nil, err
			}
		}
		table := inspectPostgresTable(found, name, p.plan.tables[name], relations, version.Valid)
		found.definitions[name] = version.String
		for _, r := range relations {
			for _, oid := range r.Line {
				if !slices.Contains(tables[oid], table) {
					tables[oid] = append(tables[oid], table)
				}
			}
			r.Name = "" // depends on each node's search_path
			found.definitions[name] += fmt.Sprint(r)
		}
	}
	p.tables.Store(&tables)
	return found, nil
}

// inspectServer returns the version of the publication, if there is one, and what postgresTableQuery needs on this server.
func (p *postgres) inspectServer(ctx context.Context, found *catalog) (version sql.NullString, standIn string, err error) {
	var (
		level, standbys, role       string
		replicates, everything, old bool
	)
	err = p.db.QueryRowContext(ctx, postgresSettingsQuery, publication).Scan(&level, &standbys, &role, &replicates, &version, &everything, &old)
	if err != nil {
		return version, "", err
	}
	if old {
		standIn = noSchemaPublications
	}
	found.require(level == "logical", stops, "wal_level is logical", "wal_level is "+level,
		"ALTER SYSTEM SET wal_level = logical; -- then restart Postgres")
	found.require(replicates, stops, "the role may replicate", "the role lacks the REPLICATION attribute",
		fmt.Sprintf("ALTER ROLE %s REPLICATION;", role))
	found.require(!strings.Contains(standbys, "*"), degrades, "the stream is not a synchronous standby",
		"synchronous_standby_names has *, so Postgres may take the stream for a synchronous standby",
		"ALTER SYSTEM SET synchronous_standby_names = '<the standbys by name>'; SELECT pg_reload_conf();")
	if found.require(version.Valid, stops, "the publication exists", "there is no publication named "+publication,
		fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s;", publication, strings.Join(p.plan.tableNames(), ", "))) {
		found.require(everything, blinds, "the publication has every kind of change", "the publication leaves out some kinds of change",
			fmt.Sprintf("ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate');", publication))
	}
	return version, standIn, nil
}

func inspectPostgresTable(found *catalog, name string, rules []*rule, relations []postgresRelation, hasPublication bool) *postgresTable {
	table := &postgresTable{rules: rules, identity: map[string]bool{}}
	isTable := len(relations) > 0 && (relations[0].Kind == "r" || relations[0].Kind == "p")
	if !found.require(isTable, blinds, "table "+name+" exists", "there is no table "+name,
		"name a table, with its schema if that is not on the search_path; for a view, watch the tables that it reads") {
		return table
	}
	root := relations[0]
	var unpublished, filtered, unidentified, absent []string
	for _, column := range columnsOf(rules) {
		table.identity[column] = true
		for _, r := range relations {
			if !slices.Contains(r.Columns, column) {
				absent = append(absent, column)
				break
			}
		}
	}
	for _, r := range relations {
		filtered = append(filtered, r.Filtered...)
		if r.Kind == "p" {
			continue // it holds no rows
		}
		if !r.Published {
			unpublished = append(unpublished, r.Name)
		}
		lacking := false
		for column := range table.identity {
			if !r.Full && !slices.Contains(r.Identity, column) && !slices.Contains(absent, column) {
				table.identity[column], lacking = false, true
			}
		}
		if lacking {
			unidentified = append(unidentified, fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", r.Name))
		}
	}
	found.require(len(absent) == 0, degrades, "table "+name+" has the columns that watch names",
		fmt.Sprintf("the stream has no column %s of table %s, so each change purges", strings.Join(absent, ", "), name),
		"name columns that exist, are not generated, and are in the publication's column list if it has one")
	found.require(len(unidentified) == 0, degrades, "the replica identity of "+name+" has those columns",
		fmt.Sprintf("the replica identity of table %s lacks one of %s, so each update or delete purges", name, strings.Join(columnsOf(rules), ", ")),
		strings.Join(unidentified, " "))
	if hasPublication {
		slices.Sort(filtered)
		filtered = slices.Compact(filtered)
		if root.Kind == "p" && len(unpublished) > 0 {
			unpublished = []string{root.Name} // which covers later partitions too
		}
		found.require(len(unpublished) == 0, blinds, "table "+name+" is published", "table "+name+" is not in the publication",
			fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s;", publication, strings.Join(unpublished, ", ")))
		found.require(len(filtered) == 0, blinds, "table "+name+" is published with no row filter", "the publication filters the rows of table "+name,
			fmt.Sprintf("ALTER PUBLICATION %[1]s DROP TABLE %[2]s; ALTER PUBLICATION %[1]s ADD TABLE %[2]s;", publication, strings.Join(filtered, ", ")))
	}
	return table
}
