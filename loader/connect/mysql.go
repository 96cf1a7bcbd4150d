package connect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"
)

// MySQL opens connections of one kind.
type MySQL struct {
	*Connector
	// Options overrule the URL's.
	Options []mysql.Option
}

// Connect opens a connection. Its error holds a [*Fault] if the configuration is to blame.
func (m MySQL) Connect(ctx context.Context) (driver.Conn, error) {
	return logIn(m.Connector, func(l *login) (driver.Conn, error) {
		config := l.mysql.config.Clone()
		if err := config.Apply(m.Options...); err != nil {
			return nil, err
		}
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return nil, l.badOption(err)
		}
		conn, err := connector.Connect(ctx)
		return conn, l.mysqlFault(err)
	})
}

// DB returns a pool of such connections.
func (m MySQL) DB() *sql.DB { return sql.OpenDB(sqlConnector{&mysql.MySQLDriver{}, m.Connect}) }

// Raw opens a connection on which the caller may speak the protocol, as go-sql-driver
// does not let it. The server has limit for each reply.
func (m MySQL) Raw(ctx context.Context, limit time.Duration) (*client.Conn, error) {
	return logIn(m.Connector, func(l *login) (*client.Conn, error) {
		config := l.mysql.config.Clone()
		conn, err := openRaw(ctx, config, limit)
		if err != nil && config.AllowFallbackToPlaintext && mentions(err, rawLacksTLS) {
			config.TLS = nil
			conn, err = openRaw(ctx, config, limit)
		}
		return conn, l.mysqlFault(err)
	})
}

const rawLacksTLS = "does not support TLS"

func openRaw(ctx context.Context, config *mysql.Config, limit time.Duration) (*client.Conn, error) {
	unwatch := func() bool { return false }
	defer func() { unwatch() }()
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialer := net.Dialer{Timeout: config.Timeout, Deadline: time.Now().Add(limit)}
		socket, err := dialer.DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		unwatch = context.AfterFunc(ctx, func() { _ = socket.Close() })
		if config.TLS == nil && config.Net == "tcp" && !config.AllowCleartextPasswords && config.Passwd != "" {
			return discreet{socket, config.Passwd + "\x00"}, nil
		}
		return socket, nil
	}
	return client.ConnectWithDialer(ctx, config.Net, config.Addr, config.User, config.Passwd, "", dial, func(c *client.Conn) error {
		c.SetTLSConfig(config.TLS)
		c.ReadTimeout, c.WriteTimeout = limit, limit
		return nil
	})
}

// discreet keeps back the packet with the bare password, which go-mysql sends to any server that asks for it.
type discreet struct {
	net.Conn
	payload string
}

func (d discreet) Write(packet []byte) (int, error) {
	const header = 4
	if len(packet) > header && string(packet[header:]) == d.payload {
		return 0, mysql.ErrCleartextPassword
	}
	return d.Conn.Write(packet)
}

// MySQL's and MariaDB's error numbers.
const mysqlNoDatabase, mysqlWantsTLS = 1049, 3159

var (
	// The user, its host or its use of the database is denied, its password has expired, or its account is locked.
	mysqlLoginErrors = []uint16{1044, 1045, 1130, 1698, 1820, 1862, 3118, 3955, 4150, 4151}
	// A variable, a character set or a collation is unknown, fixed or badly given.
	mysqlSettingErrors = []uint16{1054, 1064, 1115, 1193, 1227, 1229, 1231, 1232, 1238, 1253, 1273, 1298, 1621}
)

// mysqlFault returns err as it is, unless the configuration is to blame.
func (l *login) mysqlFault(err error) error {
	var number uint16
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		number = refusal.Number
	} else if refusal, ok := errors.AsType[*protocol.MyError](err); ok {
		number = refusal.Code
	}
	switch {
	case err == nil:
		return nil
	case slices.Contains(mysqlLoginErrors, number):
		return l.refused(err)
	case slices.Contains(mysqlSettingErrors, number):
		return l.badOption(err)
	case number == mysqlNoDatabase:
		return l.noSuchDatabase(err)
	case number == mysqlWantsTLS, mentions(err, mysql.ErrCleartextPassword.Error(), "must use SSL/TLS"): // the last is PlanetScale's
		return l.wantsTLS(err)
	case errors.Is(err, mysql.ErrNoTLS), mentions(err, rawLacksTLS):
		return l.lacksTLS(err)
	case errors.Is(err, mysql.ErrUnknownPlugin), errors.Is(err, mysql.ErrOldPassword), errors.Is(err, mysql.ErrNativePassword):
		return l.fault(LoginRefused, err, "give the user in %s another authentication plugin")
	}
	return l.handshakeFault(err)
}
