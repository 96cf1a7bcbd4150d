package watch

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tiercache/loader"
)

// postgresTable is a watched table as the catalog has it.
type postgresTable struct {
	rules []*rule
	// identity holds the columns whose old values every partition logs.
	identity map[string]bool
	// full says that this is all of them.
	full bool
}

// postgresRelation is a watched table or one of its partitions.
type postgresRelation struct {
	relationShape
	Rules writeRules `json:"rules"`
	// Columns are those that the stream can carry.
	Columns []string `json:"columns"`
	// Versions has every column, with text that changes when DDL may have changed its values.
	Versions []columnDefinition `json:"versions"`
}

// relationShape is what decides which of its changes the stream carries. Nodes compare it as text.
type relationShape struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Line is itself and the tables that it is a partition of, any of which the stream may name for it.
	Line []uint32 `json:"line"`
	// Version changes with DDL that can change rows without a word in the stream.
	Version   string   `json:"version"`
	Identity  []string `json:"identity"`
	Full      bool     `json:"full"`
	Published bool     `json:"published"`
	Filtered  []string `json:"filtered"` // those in Line that are published with a row filter
}

const walEnd = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END"

const postgresSettingsQuery = `
SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), quote_ident(current_user),
	(SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = current_user)
		OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')),
	p.xmin::text, coalesce(p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate, false),
	coalesce(to_jsonb(p)->>'pubgencols' = 's', false), to_regclass('pg_publication_namespace') IS NULL,
	(` + walEnd + ` - '0/0')::bigint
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
), listed(oid, id, member, entry, pubid) AS (
	SELECT line.oid, r.oid, member, to_jsonb(r), prpubid FROM line JOIN pg_publication_rel r ON prrelid = member
	UNION ALL SELECT line.oid, n.oid, member, NULL, pnpubid FROM line JOIN pg_class m ON m.oid = member
		JOIN pg_publication_namespace n ON pnnspid = relnamespace
	UNION ALL SELECT tree.oid, p.oid, tree.oid, NULL, p.oid FROM tree JOIN pg_publication p ON puballtables
), publishing AS (
	SELECT listed.*, pubname, pubupdate OR pubdelete AS updates, entry->>'prattrs' IS NOT NULL AS has_list,
		coalesce(to_jsonb(p)->>'pubgencols' = 's', false) AS has_stored
	FROM listed JOIN pg_publication p ON p.oid = pubid
), listing AS (
	SELECT * FROM publishing WHERE pubname = $1
), attribute AS (
	SELECT attrelid AS oid, a.xmin AS version, attnum, attname, atttypid, attgenerated <> '' AS generated,
		CASE WHEN current_setting('server_version_num')::int >= 180000 THEN attgenerated::text ELSE '' END AS generation,
		EXISTS (SELECT FROM listing JOIN pg_attribute m ON m.attrelid = member AND m.attname = a.attname
			WHERE oid = a.attrelid AND has_list AND NOT entry->'prattrs' @> to_jsonb(m.attnum)) AS unlisted,
		EXISTS (SELECT FROM listing WHERE oid = a.attrelid AND NOT has_list AND NOT has_stored) AS unpublished_if_stored,
		EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) AND indimmediate AND indisvalid
			AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS identifies
	FROM tree JOIN pg_class c USING (oid) JOIN pg_attribute a ON attrelid = c.oid WHERE attnum > 0 AND NOT attisdropped
)
SELECT json_agg(json_build_object(
	'oid', c.oid::bigint, 'name', c.oid::regclass::text, 'kind', c.relkind,
	'line', ARRAY(SELECT member::bigint FROM line WHERE oid = c.oid ORDER BY 1),
	'version', concat(CASE WHEN depth > 0 THEN c.relfilenode END, ARRAY(SELECT id FROM listing WHERE oid = c.oid ORDER BY 1)),
	'versions', ARRAY(SELECT json_build_object('name', attname, 'text', concat(version,
		(SELECT md5(string_agg(enumlabel, ',' ORDER BY e.oid)) FROM pg_type t JOIN pg_enum e ON enumtypid IN (t.oid, typelem, typbasetype)
			WHERE t.oid = atttypid))) FROM attribute WHERE oid = c.oid ORDER BY attnum),
	'columns', ARRAY(SELECT attname FROM attribute WHERE oid = c.oid AND NOT unlisted
		AND (NOT generated OR generation = 's' AND NOT unpublished_if_stored) ORDER BY attnum),
	'identity', ARRAY(SELECT attname FROM attribute WHERE oid = c.oid AND identifies ORDER BY attnum),
	'full', c.relreplident = 'f',
	'published', c.relpersistence = 'p' AND c.relkind <> 'f' AND EXISTS (SELECT FROM listing WHERE oid = c.oid),
	'filtered', ARRAY(SELECT member::regclass::text FROM listing WHERE oid = c.oid AND entry->>'prqual' IS NOT NULL ORDER BY 1),
	'rules', json_build_object('logged', c.relpersistence = 'p', 'default_identity', c.relreplident = 'd',
		'stored', stored, 'virtual', virtual, 'withheld', withheld,
		'narrow', ARRAY(SELECT DISTINCT quote_ident(pubname) FROM publishing WHERE oid = c.oid AND updates
			AND (has_list OR stored AND NOT has_stored AND pubname <> $1) ORDER BY 1))
) ORDER BY depth, c.oid)
FROM tree JOIN pg_class c USING (oid), LATERAL (
	SELECT bool_or(generation = 's') AS stored, bool_or(generation = 'v') AS virtual,
		bool_or(generation = 's' AND unpublished_if_stored AND (identifies OR c.relreplident = 'f')) AS withheld
	FROM attribute WHERE oid = c.oid) generated`

// noSchemaPublications stands in for a catalog that came with Postgres 15, as
// reading pg_publication_rel through JSON does for its newer columns.
const noSchemaPublications = `pg_publication_namespace(oid, pnpubid, pnnspid) AS (SELECT 0::oid, 0::oid, 0::oid),`

const walPage, longWALRecord = 8 << 10, 1 << 20

// postgresServer is what inspectServer finds.
type postgresServer struct {
	postgresPublication
	version string // of the publication
	standIn string // what postgresTableQuery needs on this server
}

func (p *postgres) inspect(ctx context.Context) (*catalog, error) {
	found := newCatalog()
	server, err := p.inspectServer(ctx, found)
	if err != nil {
		return nil, err
	}
	names := p.plan.tableNames()
	described := make([][]postgresRelation, len(names))
	for i, name := range names {
		if described[i], err = p.describe(ctx, server, name); err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
	}
	create := server.create(slices.DeleteFunc(slices.Clone(described), func(table []postgresRelation) bool { return !isPostgresTable(table) }))
	if found.require(server.exists, stops, "the publication exists", "there is no publication named "+publication, create) {
		found.require(server.complete, blinds, "the publication has every kind of change", "the publication leaves out some kinds of change", create)
	}
	tables := map[uint32][]*postgresTable{}
	for i, name := range names {
		d := found.beginTable(name, p.plan.tables[name])
		table := inspectPostgresTable(found, name, p.plan.tables[name], described[i], server.postgresPublication)
		d.whole, d.coarse = server.version, coarseUpdates(described[i], server.postgresPublication)
		d.holds = func(read loader.TableRead) bool {
			return slices.ContainsFunc(described[i], func(r postgresRelation) bool { return r.OID == read.OID })
		}
		for _, r := range described[i] {
			for _, oid := range r.Line {
				if !slices.Contains(tables[oid], table) {
					tables[oid] = append(tables[oid], table)
				}
			}
			r.Name = "" // depends on each node's search_path
			d.whole += fmt.Sprint(r.relationShape)
			for _, c := range r.Versions {
				d.columns = append(d.columns, columnDefinition{c.Name, fmt.Sprint(c.Text, slices.Contains(r.Columns, c.Name))})
			}
		}
	}
	p.tables.Store(&tables)
	return found, nil
}

func (p *postgres) inspectServer(ctx context.Context, found *catalog) (server postgresServer, err error) {
	var (
		level, standbys, role string
		version               sql.NullString
		replicates, old       bool
	)
	read := p.progress.position()
	err = p.db.QueryRowContext(ctx, postgresSettingsQuery, publication).
		Scan(&level, &standbys, &role, &replicates, &version, &server.complete, &server.generated, &old, &found.end)
	if err != nil {
		return server, err
	}
	if found.end%walPage == 0 { // it may be within a record whose end is not flushed for a long time
		found.end -= min(found.end, longWALRecord)
	}
	found.spent = p.progress.sawStandbys(standbys, read)
	server.version, server.exists = version.String, version.Valid
	if old {
		server.standIn = noSchemaPublications
	}
	found.require(level == "logical", stops, "wal_level is logical", "wal_level is "+level,
		"ALTER SYSTEM SET wal_level = logical; -- then restart Postgres")
	found.require(replicates, stops, "the role may replicate", "the role lacks the REPLICATION attribute",
		fmt.Sprintf("ALTER ROLE %s REPLICATION;", role))
	return server, p.inspectLastingSlot(ctx, found)
}

// describe returns the table and then its partitions, or nothing.
func (p *postgres) describe(ctx context.Context, server postgresServer, name string) (relations []postgresRelation, err error) {
	var text sql.NullString
	err = p.db.QueryRowContext(ctx, fmt.Sprintf(postgresTableQuery, server.standIn), publication, name).Scan(&text)
	if err == nil && text.Valid {
		err = json.Unmarshal([]byte(text.String), &relations)
	}
	return relations, err
}

func isPostgresTable(relations []postgresRelation) bool {
	return len(relations) > 0 && (relations[0].Kind == "r" || relations[0].Kind == "p")
}

// holdingRows returns those of relations that hold rows, and of which test holds.
func holdingRows(relations []postgresRelation, test func(postgresRelation) bool) []postgresRelation {
	return slices.DeleteFunc(slices.Clone(relations), func(r postgresRelation) bool { return r.Kind == "p" || !test(r) })
}

func (r postgresRelation) logsOld(column string) bool {
	return r.Full || slices.Contains(r.Identity, column)
}

func lackingFull(relations []postgresRelation) []postgresRelation {
	return holdingRows(relations, func(r postgresRelation) bool { return !r.Full })
}

// coarseUpdates is the advice for a table whose updates do not show which columns they changed, or "".
func coarseUpdates(relations []postgresRelation, ours postgresPublication) string {
	lacking := lackingFull(relations)
	if len(lacking) == 0 || slices.ContainsFunc(lacking, func(r postgresRelation) bool { return r.whyNotFull() != "" }) {
		return ""
	}
	return "to spare them, at the cost of more WAL: " + ours.makeFull(lacking)
}

func inspectPostgresTable(found *catalog, name string, rules []*rule, relations []postgresRelation, ours postgresPublication) *postgresTable {
	table := &postgresTable{rules: rules, identity: map[string]bool{}, full: len(lackingFull(relations)) == 0}
	if !found.require(isPostgresTable(relations), blinds, "table "+name+" exists", "there is no table "+name,
		"name a table, with its schema if that is not on the search_path; for a view, watch the tables that it reads") {
		return table
	}
	var present, absent []string
	for _, column := range columnsOf(rules) {
		table.identity[column] = len(holdingRows(relations, func(r postgresRelation) bool { return !r.logsOld(column) })) == 0
		if slices.ContainsFunc(relations, func(r postgresRelation) bool { return !slices.Contains(r.Columns, column) }) {
			absent = append(absent, column)
		} else {
			present = append(present, column)
		}
	}
	lacking := holdingRows(relations, func(r postgresRelation) bool {
		return slices.ContainsFunc(present, func(column string) bool { return !r.logsOld(column) })
	})
	found.require(len(absent) == 0, degrades, "table "+name+" has the columns that watch names",
		fmt.Sprintf("the stream has no column %s of table %s, so each change purges", strings.Join(absent, ", "), name),
		"name columns that exist and are published; a generated one needs Postgres 18, and publish_generated_columns = stored")
	found.require(len(lacking) == 0, degrades, "the replica identity of "+name+" has those columns",
		fmt.Sprintf("the replica identity of table %s lacks one of %s, so each update or delete purges", name, strings.Join(present, ", ")),
		ours.makeFull(lacking))
	if ours.complete {
		inspectPublished(found, name, relations, ours)
	}
	return table
}

func inspectPublished(found *catalog, name string, relations []postgresRelation, ours postgresPublication) {
	unpublished := holdingRows(relations, func(r postgresRelation) bool { return !r.Published })
	found.require(len(unpublished) == 0, blinds, "table "+name+" is published", "table "+name+" is not in the publication", ours.addMissing(relations))
	var filtered []string
	for _, r := range relations {
		filtered = append(filtered, r.Filtered...)
	}
	slices.Sort(filtered)
	found.require(len(filtered) == 0, blinds, "table "+name+" is published with no row filter", "the publication filters the rows of table "+name,
		ours.unfilter(relations, slices.Compact(filtered)))
	refusing := holdingRows(relations, postgresRelation.refusesWrites)
	found.require(len(refusing) == 0, degrades, "the publication lets table "+name+" be updated",
		"Postgres refuses to update or delete rows of table "+name+", whose replica identity does not suit the publication", ours.restoreWrites(refusing))
}
