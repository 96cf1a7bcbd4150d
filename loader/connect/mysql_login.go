package connect

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"tiercache/conf"
)

// driverOptions are go-sql-driver's, but for tls. It takes any other for a variable of the session.
var driverOptions = strings.Fields(`allowAllFiles allowCleartextPasswords allowFallbackToPlaintext allowNativePasswords allowOldPasswords
	charset checkConnLiveness clientFoundRows collation columnsWithAlias compress connectionAttributes interpolateParams loc
	maxAllowedPacket multiStatements parseTime readTimeout rejectReadOnly serverPubKey timeTruncate timeout tinyInt1IsBool writeTimeout`)

// idleMySQLOptions are the idleOptions of Rails, JDBC, Python and Node.
var idleMySQLOptions = keys(`strict local_infile binary_prefix use_pure timezone serverTimezone connectionTimeZone useLegacyDatetimeCode
	useJDBCCompliantTimezoneShift zeroDateTimeBehavior tinyInt1isBit allowPublicKeyRetrieval allowMultiQueries multipleStatements
	rewriteBatchedStatements cachePrepStmts prepStmtCacheSize prepStmtCacheSqlLimit useServerPrepStmts useCursorFetch
	createDatabaseIfNotExist failOverReadOnly maxReconnects permitMysqlScheme
	dateStrings supportBigNumbers bigNumberStrings decimalNumbers waitForConnections queueLimit`)

type mysqlLogin struct {
	config *mysql.Config

	// What the options have said.
	tls            tlsWishes
	foreignTLS     bool // an option asks for TLS that is not the driver's, so the driver's cannot waive it
	dsnOptions     []string
	socket         string
	connectTimeout time.Duration
}

func (l *login) forMySQL(a *address, setting *conf.ClientTLS) error {
	m := &mysqlLogin{}
	for _, o := range a.options {
		if err := m.take(o); err != nil {
			return err
		}
	}
	switch {
	case len(a.hosts) > 1:
		return errors.New("several hosts work only on Postgres: name the one endpoint that follows a failover")
	case a.hosts[0] == "" && m.socket == "":
		return errors.New("want a URL such as mysql://user:password@host:3306/db")
	}
	config, err := mysql.ParseDSN("/?" + strings.Join(m.dsnOptions, "&"))
	if err != nil {
		return err
	}
	config.User, config.Passwd, config.DBName = a.user, string(a.password), a.database
	if config.Addr = net.JoinHostPort(a.hosts[0], cmp.Or(a.ports[0], "3306")); m.socket != "" {
		config.Net, config.Addr = "unix", m.socket
	}
	config.Timeout, config.Logger = cmp.Or(m.connectTimeout, config.Timeout), &mysql.NopLogger{}

	m.tls.prisma = true // on MySQL, nothing else gives a certificate with no key
	if err := m.tls.settle(setting); err != nil {
		return err
	}
	if config.TLS, err = m.tls.config(cmp.Or(a.hosts[0], "localhost")); err != nil {
		return fmt.Errorf("its TLS files: %w", err)
	}
	config.AllowFallbackToPlaintext = m.tls.mode < tlsRequire || config.AllowFallbackToPlaintext && setting == nil && !m.foreignTLS
	// IAM and PAM need the password itself, which TLS then hides.
	if !slices.ContainsFunc(m.dsnOptions, func(pair string) bool { return strings.HasPrefix(pair, "allowCleartextPasswords=") }) {
		config.AllowCleartextPasswords = !config.AllowFallbackToPlaintext
	}

	m.config, l.mysql, l.session = config, m, Session{User: a.user, Database: a.database}
	l.noteSecrets(&m.tls, config.Passwd)
	return nil
}

func (m *mysqlLogin) take(o option) (err error) {
	if taken, err := m.tls.take(o); taken {
		m.foreignTLS = m.foreignTLS || o.name != "tls"
		return err
	}
	_, notNumber := o.count()
	switch key := o.key(); {
	case key == "socket", key == "unixsocket", key == "socketpath":
		m.socket = o.value
	case o.name == "connectTimeout":
		m.connectTimeout, err = o.duration(time.Millisecond)
	case key == "connecttimeout":
		m.connectTimeout, err = o.duration(time.Second)
	case key == "enablecleartextplugin":
		var on bool
		on, err = o.bool()
		m.dsnOptions = append(m.dsnOptions, fmt.Sprint("allowCleartextPasswords=", on))
	case key == "initcommand", key == "sessionvariables", key == "variables":
		err = o.refuse("give each variable as an option of its own, such as sql_mode='ANSI'")
	case key == "defaultfile", key == "defaultgroup", key == "readdefaultfile", key == "readdefaultgroup":
		err = o.refuse("a node reads no option files")
	case o.name == "timeout" && notNumber == nil: // Rails's; the driver's has a unit
	case slices.Contains(driverOptions, o.name):
		err = m.pass(o)
	case slices.Contains(idleOptions, key), slices.Contains(idleMySQLOptions, key):
	default:
		err = cmp.Or(o.asSetting(), m.pass(o))
	}
	return err
}

// pass has the driver judge the option alone, since its errors name none.
func (m *mysqlLogin) pass(o option) error {
	// The driver does not unescape a list such as charset=utf8mb4,utf8.
	pair := o.name + "=" + strings.ReplaceAll(url.QueryEscape(o.value), "%2C", ",")
	if _, err := mysql.ParseDSN("/?" + pair); err != nil {
		return o.wants("a value that go-sql-driver takes")
	}
	m.dsnOptions = append(m.dsnOptions, pair)
	return nil
}
