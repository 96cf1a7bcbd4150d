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
	OID  uint32 `json:"oid,string"`
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Version changes with DDL that can change rows without a word in the stream.
	Version   string   `json:"version"`
	Columns   []string `json:"columns"` // those that the stream can carry
	Identity  []string `json:"identity"`
	Full      bool     `json:"full"`
	Published bool     `json:"published"`
	Filtered  bool     `json:"filtered"`
}

const postgresSettingsQuery = `
SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), quote_ident(current_user),
	(SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = current_user)
		OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')),
	p.xmin::text, coalesce(p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate, false)
FROM (SELECT) one LEFT JOIN pg_publication p ON p.pubname = $1`

// The table comes first. The row filter and the column list are read through
// JSON because Postgres 13 and 14 lack them. A partition's file is part of its
// version because truncating it is not published through the root.
const postgresTableQuery = `
WITH RECURSIVE tree(oid, depth) AS (
	SELECT to_regclass($2)::oid, 0
	UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid
), published AS MATERIALIZED (
	SELECT schemaname, tablename, to_jsonb(t) AS entry FROM pg_publication_tables t WHERE pubname = $1
)
SELECT json_agg(json_build_object(
	'oid', c.oid::text, 'name', c.oid::regclass::text, 'kind', c.relkind,
	'version', concat(CASE WHEN depth > 0 THEN c.relfilenode END,
		ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
		ARRAY(SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = c.oid AND pubname = $1)),
	'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		AND attgenerated = '' AND coalesce(entry->'attnames' ? attname, true) ORDER BY attnum),
	'identity', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
		AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) WHERE indrelid = c.oid AND indimmediate
		AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END ORDER BY attnum),
	'full', c.relreplident = 'f', 'published', entry IS NOT NULL, 'filtered', entry->>'rowfilter' IS NOT NULL
) ORDER BY depth, c.oid)
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN published ON schemaname = n.nspname AND tablename = c.relname`

func (p *postgres) inspect(ctx context.Context) (*catalog, error) {
	found := &catalog{definitions: map[string]string{}}
	version, err := p.inspectServer(ctx, found)
	if err != nil {
		return nil, err
	}
	tables := map[uint32][]*postgresTable{}
	for _, name := range p.plan.tableNames() {
		var text sql.NullString
		if err := p.db.QueryRowContext(ctx, postgresTableQuery, publication, name).Scan(&text); err != nil {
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
			tables[r.OID] = append(tables[r.OID], table)
			r.Name = "" // depends on each node's search_path
			found.definitions[name] += fmt.Sprint(r)
		}
	}
	p.tables.Store(&tables)
	return found, nil
}

// inspectServer returns the version of the publication, if there is one.
func (p *postgres) inspectServer(ctx context.Context, found *catalog) (version sql.NullString, err error) {
	var (
		level, standbys, role  string
		replicates, everything bool
	)
	err = p.db.QueryRowContext(ctx, postgresSettingsQuery, publication).Scan(&level, &standbys, &role, &replicates, &version, &everything)
	if err != nil {
		return version, err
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
	return version, nil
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
		if r.Filtered {
			filtered = append(filtered, r.Name)
		}
		// Partitions may be published through their root; children by inheritance may not.
		if r.Kind != "p" && !r.Published && (root.Kind != "p" || !root.Published) {
			unpublished = append(unpublished, r.Name)
		}
		if r.Kind == "p" && !r.Published {
			continue // the stream never speaks of it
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
