package loader

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"regexp"
	"strings"
)

// pgPathsQuery gives this session's search path and user, and the path with which the user $1 logs in.
const pgPathsQuery = `
SELECT setting, current_user::text, coalesce((
	SELECT substr(entry, 13) FROM pg_db_role_setting, unnest(setconfig) entry
	WHERE entry LIKE 'search\_path=%'
		AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = $1))
		AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
	ORDER BY setrole DESC, setdatabase DESC LIMIT 1
), CASE WHEN source IN ('user', 'database user', 'client', 'session') THEN boot_val ELSE setting END)
FROM pg_settings WHERE name = 'search_path'`

// With no search path, definitions are the same for every session. Showing one takes a lock on its tables.
const pgCatalogSettings = `SET LOCAL search_path = pg_catalog; SET LOCAL lock_timeout = '1s'`

// pgEntriesQuery gives a catalogEntry for each name in $1. A table needs no schema if both paths, $2 and $3, find it.
// $4 is the user in the loader's url.
const pgEntriesQuery = `
SELECT json_agg(json_build_object('relation', (
	SELECT json_build_object('schema', n.nspname, 'name', c.relname, 'oid', c.oid::bigint,
		'spelling', CASE WHEN (
			SELECT bool_and(c.oid IS NOT DISTINCT FROM (
				SELECT o.oid FROM pg_class o JOIN pg_namespace s ON s.oid = o.relnamespace
				WHERE o.relname = c.relname AND s.nspname = ANY (path) ORDER BY array_position(path, s.nspname::text) LIMIT 1))
			FROM (VALUES ($2::text[]), ($3::text[])) paths (path)
		) THEN '' ELSE quote_ident(n.nspname) || '.' END || quote_ident(c.relname),
		'kind', CASE WHEN n.nspname IN ('pg_catalog', 'information_schema') THEN 'system' WHEN c.relkind IN ('r', 'p') THEN 'table'
			WHEN c.relkind = 'v' THEN 'view' WHEN c.relkind = 'm' THEN 'materialized view' WHEN c.relkind = 'f' THEN 'foreign table'
			WHEN c.relkind = 'S' THEN 'sequence' ELSE 'relation' END,
		'definition', CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
		'owner', CASE WHEN NOT EXISTS (
			SELECT FROM unnest(c.reloptions) o WHERE o ~* '^security_invoker=(t|y|on|1)') THEN pg_get_userbyid(c.relowner) END,
		'columns', (
			SELECT json_agg(json_build_object('name', attname, 'spelling', quote_ident(attname),
				'family', CASE WHEN atttypid IN (20, 21, 23) THEN 'integer' WHEN atttypid IN (25, 1043) THEN 'text ' || attcollation
					ELSE atttypid || ' ' || attcollation END,
				'generated', CASE WHEN attgenerated <> '' THEN (
					SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END
			) ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
		'guarded', q.role = ANY (guarded), 'hidesRows', $4 = ANY (guarded),
		'policies', (
			SELECT json_agg(json_build_object('header', polpermissive::text, 'using', pg_get_expr(polqual, polrelid)) ORDER BY polname)
			FROM pg_policy LEFT JOIN pg_roles u ON u.rolname = q.role
			WHERE polrelid = c.oid AND q.role = ANY (guarded) AND polcmd IN ('r', '*') AND polqual IS NOT NULL AND (u.oid IS NULL OR
				EXISTS (SELECT FROM unnest(polroles) r WHERE CASE WHEN r = 0 THEN true ELSE pg_has_role(u.oid, r, 'USAGE') END))))
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
		SELECT array_agg(who) AS guarded FROM unnest(ARRAY[q.role, $4]) who LEFT JOIN pg_roles u ON u.rolname = who
		WHERE c.relrowsecurity AND (u.oid IS NULL OR
			NOT u.rolsuper AND NOT u.rolbypassrls AND (c.relforcerowsecurity OR NOT pg_has_role(u.oid, c.relowner, 'USAGE')))
	) g
	WHERE NOT q.called AND c.relname = q.name::name AND n.nspname = ANY (q.schemas)
	ORDER BY array_position(q.schemas, n.nspname::text) LIMIT 1
), 'routines', (
	SELECT json_agg(json_build_object('minArgs', pronargs - pronargdefaults,
		'maxArgs', CASE WHEN provariadic = 0 THEN pronargs ELSE 1000 END,
		'pure', provolatile = 'i' OR builtin AND proname !~ '_to_xml|^ts_stat$' OR EXISTS (
			SELECT FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
			WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
				AND e.extname IN ('unaccent', 'pg_trgm', 'pgcrypto', 'hstore', 'uuid-ossp')),
		'definition', definition, 'defaults', CASE WHEN NOT builtin THEN pg_get_expr(proargdefaults, 0) END,
		'body', CASE WHEN lanname = 'sql' AND NOT builtin THEN
			coalesce(nullif(prosrc, ''), substring(definition FROM '\n((?:BEGIN ATOMIC|RETURN)\s.*)')) END,
		'path', (SELECT substr(entry, 13) FROM unnest(proconfig) entry WHERE entry LIKE 'search\_path=%'),
		'owner', CASE WHEN prosecdef THEN pg_get_userbyid(proowner) END
	) ORDER BY p.oid) FROM (
		SELECT DISTINCT ON (proargtypes) p.oid, proname, pronargs, pronargdefaults, provariadic, provolatile, prosrc, proconfig,
			proargdefaults, prosecdef, proowner, lanname, nspname = 'pg_catalog' AS builtin,
			CASE WHEN nspname <> 'pg_catalog' AND prokind <> 'a' THEN pg_get_functiondef(p.oid) END AS definition
		FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
		WHERE q.called AND proname = q.name::name AND nspname = ANY (q.schemas)
		ORDER BY proargtypes, array_position(q.schemas, nspname::text)
	) p
)) ORDER BY q.number)
FROM json_to_recordset($1::text::json) q (number int, schemas text[], name text, role text, called bool)`

func (l *Loader) readsOnPostgres(ctx context.Context, db *sql.DB) (*Reading, error) {
	login := l.Database.logins.loads.Session()
	tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Commit() }() // it wrote nothing, and a rollback would count as one in the server's statistics
	var ownPath, ownUser, loginPath string
	if err := tx.QueryRowContext(ctx, pgPathsQuery, login.User).Scan(&ownPath, &ownUser, &loginPath); err != nil {
		return nil, err
	}
	if _, err := tx.ExecContext(ctx, pgCatalogSettings); err != nil {
		return nil, err
	}
	loginPath = cmp.Or(login.SearchPath, loginPath)
	top := sqlContext{path: loginPath, user: login.User}
	for name, value := range l.Conf.Settings {
		switch strings.ToLower(name) {
		case "search_path":
			top.path = value
		case "role":
			top.user = value // if it is a parameter, no role has that name, and every policy counts
		}
	}
	top.reader = top.user
	return l.follow(top, func(names []catalogName) (entries []catalogEntry, err error) {
		asked := make([]map[string]any, len(names))
		for i, n := range names {
			asked[i] = map[string]any{"number": i, "schemas": strings.Split(n.schemas, "\x00"), "name": n.name, "role": n.role, "called": n.called}
		}
		text, _ := json.Marshal(asked) // plain data
		row := tx.QueryRowContext(ctx, pgEntriesQuery, string(text), searchPath(ownPath, ownUser), searchPath(loginPath, login.User), login.User)
		if err := row.Scan(&text); err != nil {
			return nil, err
		}
		err = json.Unmarshal(text, &entries)
		return entries, err
	})
}

func setByKey(setting string) bool { return strings.HasPrefix(setting, ":") }

// A name in a search_path needs no quotes, whatever signs it has.
var pathEntry = regexp.MustCompile(`"(?:[^"]|"")*"|[^,\s]+`)

// searchPath lists the schemas that a search_path has Postgres look in.
func searchPath(setting, user string) []string {
	schemas := []string{"pg_catalog"}
	if setByKey(setting) {
		return schemas
	}
	for _, entry := range pathEntry.FindAllString(setting, -1) {
		name := lowerASCII(entry)
		if len(entry) > 1 && entry[0] == '"' {
			name = strings.ReplaceAll(entry[1:len(entry)-1], `""`, `"`)
		}
		if name == "$user" {
			name = user
		}
		schemas = append(schemas, name)
	}
	return schemas
}
