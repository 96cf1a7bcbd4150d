package loader

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// scanLockWait is how long a scan, which has no timeout, waits for a table's lock.
const scanLockWait = time.Minute

// configure overrides each of the server's defaults that could make a value wrong, or a statement endless.
func (c *mysqlConn) configure(ctx context.Context) error {
	server, err := c.queryRows(ctx, "SELECT VERSION(), @@character_set_client = 'utf8mb4' AND @@character_set_connection = 'utf8mb4'", nil)
	if err != nil {
		return err
	}
	c.mariaDB = strings.Contains(string(server[0][0].text), "MariaDB")
	settings := []string{
		"autocommit = 1", // or every load would see the snapshot of the first
		"time_zone = '+00:00'",
		"character_set_results = utf8mb4",
		// Both of these cut a result short, with no error.
		fmt.Sprint("sql_select_limit = ", uint64(math.MaxUint64)),
		fmt.Sprint("group_concat_max_len = ", 2*maxResult),
	}
	if c.mariaDB {
		settings = append(settings, fmt.Sprintf("max_statement_time = %f", c.timeout.Seconds()))
	} else {
		settings = append(settings, fmt.Sprint("max_execution_time = ", wholeMilliseconds(c.timeout)))
	}
	lockWait := c.timeout
	if c.timeout == 0 {
		lockWait = scanLockWait
	}
	settings = append(settings, fmt.Sprint("lock_wait_timeout = ", max(1, int(lockWait.Seconds()))))
	statements := []string{"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", "SET SESSION " + strings.Join(settings, ", ")}
	if string(server[0][1].text) != "1" { // keys and queries are UTF-8
		statements = append(statements, "SET NAMES utf8mb4")
	}
	for _, sql := range statements {
		if _, err := c.session.ExecContext(ctx, sql, nil); err != nil {
			return err
		}
	}
	return c.takeName(ctx)
}

// takeName holds a lock with a random name. After a restart or a failover, the
// connection's number might be that of one of the application's own.
func (c *mysqlConn) takeName(ctx context.Context) error {
	name := "tiercache:" + rand.Text()
	_, err := c.session.ExecContext(ctx, "DO GET_LOCK('"+name+"', 0)", nil)
	if _, refused := errors.AsType[*mysql.MySQLError](err); refused { // as by Galera
		return nil
	}
	c.name = name
	return err
}

func (c *mysqlConn) sessionName() string { return c.name }

// kill has the server find the session's number itself. A proxy would take a
// number for that of one of its own clients, or send it to another server.
func (c *mysqlConn) kill(ctx context.Context, session string) (gone bool, err error) {
	holder := "IS_USED_LOCK('" + session + "')"
	_, killErr := c.session.ExecContext(ctx, "KILL "+holder, nil)
	if serverErr, ok := errors.AsType[*mysql.MySQLError](killErr); ok && serverErr.Number == mysqlNoSuchSession {
		killErr = nil
	}
	rows, err := c.queryRows(ctx, "SELECT "+holder, nil)
	if err == nil && rows[0][0].kind == kindNull {
		return true, killErr
	}
	return false, errors.Join(killErr, err)
}
