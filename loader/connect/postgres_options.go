package connect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"tiercache/conf"
)

// pgxKeywords are the keywords that pgx honours, but for those of tlsWishes. It takes any other for a setting of the server.
var pgxKeywords = strings.Fields(`host port dbname passfile connect_timeout options application_name client_encoding service servicefile
	sslpassword sslcertmode sslsni sslnegotiation channel_binding require_auth krbsrvname krbspn min_protocol_version max_protocol_version`)

// ownKeywords are the rest of libpq's, each with its environment variable. They pass through pgx, which adds those of a service file.
var ownKeywords = map[string]string{
	"hostaddr": "PGHOSTADDR", "load_balance_hosts": "PGLOADBALANCEHOSTS", "fallback_application_name": "", "replication": "",
	"keepalives": "", "keepalives_idle": "", "keepalives_interval": "", "keepalives_count": "", "tcp_user_timeout": "",
	"requiressl": "PGREQUIRESSL", "sslcompression": "", "sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR", "sslkeylogfile": "",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
	"requirepeer": "PGREQUIREPEER", "gssencmode": "PGGSSENCMODE", "gsslib": "", "gssdelegation": "",
	"scram_client_key": "", "scram_server_key": "",
	"oauth_issuer": "", "oauth_client_id": "", "oauth_client_secret": "", "oauth_scope": "", "oauth_ca_file": "",
}

var libpqKeywords = slices.AppendSeq(slices.Clone(pgxKeywords), maps.Keys(ownKeywords))

// idlePostgresOptions are the idleOptions of Prisma, Supabase, Rails, JDBC, asyncpg, node-postgres and pgx.
var idlePostgresOptions = keys(`pgbouncer supa workaround min_messages insert_returning uselibpqcompat ssl_renegotiation_limit
	prepareThreshold preparedStatementCacheQueries preparedStatementCacheSizeMiB preferQueryMode reWriteBatchedInserts stringtype
	defaultRowFetchSize assumeMinServerVersion binaryTransfer hostRecheckSeconds readOnly prepared_statement_cache_size
	statement_cache_capacity description_cache_capacity default_query_exec_mode binary_parameters`)

// keywords are a URL's options in libpq's words.
type keywords map[string]string

// postgresKeywords also fills in w, and returns the search path of a framework's option.
func postgresKeywords(a *address, setting *conf.ClientTLS, w *tlsWishes) (k keywords, searchPath string, err error) {
	k = keywords{"user": a.user, "dbname": a.database, "host": strings.Join(a.hosts, ","), "port": strings.Join(a.ports, ",")}
	maps.DeleteFunc(k, func(_, value string) bool { return value == "" }) // the environment may have those
	for _, o := range a.options {
		switch o.key() {
		case "schema":
			searchPath = pgx.Identifier{o.value}.Sanitize()
		case "currentschema", "schemasearchpath":
			searchPath = o.value
		default:
			if err := k.take(o, w); err != nil {
				return nil, "", err
			}
		}
	}
	gives := func(key string) bool {
		return slices.ContainsFunc(a.options, func(o option) bool { return o.key() == key })
	}
	if a.jdbc && w.mode == tlsRequire && gives("ssl") && !gives("sslmode") && !gives("sslfactory") {
		w.mode = tlsVerifyFull // what ssl=true means to that driver
	}
	if err := w.settle(setting); err != nil {
		return nil, "", err
	}
	for name, value := range map[string]string{"sslmode": w.mode.String(), "sslrootcert": w.CA, "sslcert": w.Cert, "sslkey": w.Key} {
		if value != "" || name == "sslrootcert" && (w.InsecureSkipVerify || gives(name)) {
			k[name] = value
		}
	}
	if k["hostaddr"] != "" && k["host"]+k["service"]+os.Getenv("PGHOST") == "" {
		k["host"] = k["hostaddr"]
	}
	return k, searchPath, nil
}

func (k keywords) take(o option, w *tlsWishes) (err error) {
	if taken, err := w.take(o); taken {
		return err
	}
	switch keyword := slices.IndexFunc(libpqKeywords, func(name string) bool { return option{name: name}.key() == o.key() }); {
	case o.key() == "database":
		k["dbname"] = o.value
	case o.key() == "targetsessionattrs", o.key() == "targetservertype":
		k["target_session_attrs"], err = choose(o, "any, read-write, read-only, primary, standby or prefer-standby", map[string]string{
			"any": "any", "readwrite": "read-write", "readonly": "read-only", "primary": "primary", "master": "primary",
			"standby": "standby", "secondary": "standby", "slave": "standby",
			"preferstandby": "prefer-standby", "prefersecondary": "prefer-standby", "preferslave": "prefer-standby",
		})
	case o.key() == "sslnegotiation":
		k["sslnegotiation"], err = choose(o, "postgres or direct", map[string]string{"postgres": "postgres", "direct": "direct"})
	case keyword >= 0:
		k[libpqKeywords[keyword]] = o.value
	case slices.Contains(idleOptions, o.key()), slices.Contains(idlePostgresOptions, o.key()):
	default:
		k[o.name], err = o.value, o.asSetting()
	}
	return err
}

var quoteKeyword = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// parse has pgx add the environment, the service file and the passfile. It returns ownKeywords apart.
func (k keywords) parse(overrides keywords) (*pgx.ConnConfig, []option, error) {
	var text strings.Builder
	for _, some := range []keywords{k, overrides} {
		for name, value := range some {
			fmt.Fprintf(&text, "%s='%s' ", name, quoteKeyword.Replace(value))
		}
	}
	config, err := pgx.ParseConfig(text.String())
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bad.ConnString = "" // its message would quote that
		return nil, nil, errors.New(strings.TrimPrefix(bad.Error(), "cannot parse ``: "))
	} else if err != nil {
		return nil, nil, err
	}
	var own []option
	for _, name := range slices.Sorted(maps.Keys(ownKeywords)) {
		if value := cmp.Or(config.RuntimeParams[name], os.Getenv(ownKeywords[name])); value != "" {
			own = append(own, option{name, value})
		}
		delete(config.RuntimeParams, name)
	}
	return config, own, nil
}
