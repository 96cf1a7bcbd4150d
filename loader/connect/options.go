package connect

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// What the engines' options have in common. Lists of options hold their keys.

func keys(names string) []string { return strings.Fields(option{name: names}.key()) }

// idleOptions tune another client's pool, statements or conversion of values. A node has its own of each.
var idleOptions = keys(`
	pool pool_timeout pool_size pool_recycle pool_pre_ping max_overflow connection_limit max_connections min_pool checkout_timeout
	reaping_frequency idle_timeout max_idle_connection_lifetime max_connection_lifetime conn_max_age conn_health_checks
	pool_max_conns pool_min_conns pool_min_idle_conns pool_max_conn_lifetime pool_max_conn_lifetime_jitter pool_max_conn_idle_time
	pool_health_check_period reconnect autoReconnect timeout socket_timeout read_timeout write_timeout loginTimeout tcpKeepAlive
	prepared_statements statement_limit statement_cache_size advisory_locks encoding charset characterEncoding useUnicode serverVersion`)

var (
	aboutTLS = regexp.MustCompile(`(?i)ssl|tls|cert|keystore|truststore`)
	// Drivers spell their options so, and servers their settings never.
	driverStyle = regexp.MustCompile(`[a-z][A-Z]|-`)
)

// asSetting refuses an unknown option, unless it may be one of the server's settings. The server judges those.
func (o option) asSetting() error {
	switch {
	case strings.Contains(o.name, "."), slices.Contains(keys("DateStyle IntervalStyle TimeZone"), o.key()):
		return nil
	case aboutTLS.MatchString(o.name):
		return o.refuse("say what TLS needs with sslmode, or with the database's tls setting")
	case driverStyle.MatchString(o.name):
		return o.refuse("it is neither a known option nor a setting of the server, so remove it")
	}
	return nil
}

func (o option) refuse(why string) error {
	return fmt.Errorf("the option %s is not supported: %s", o.name, why)
}

// wants leaves out the value, as every error about the configuration does.
func (o option) wants(what string) error { return fmt.Errorf("the option %s wants %s", o.name, what) }

// choose looks the value up in any spelling. want describes the choices.
func choose[T any](o option, want string, choices map[string]T) (T, error) {
	choice, known := choices[option{name: o.value}.key()]
	if !known {
		return choice, o.wants(want)
	}
	return choice, nil
}

func (o option) bool() (bool, error) {
	return choose(o, "true or false", map[string]bool{
		"true": true, "1": true, "yes": true, "on": true, "false": false, "0": false, "no": false, "off": false,
	})
}

func (o option) count() (int, error) {
	n, err := strconv.ParseUint(o.value, 10, 31)
	if err != nil {
		return 0, o.wants("a whole number")
	}
	return int(n), nil
}

func (o option) duration(unit time.Duration) (time.Duration, error) {
	n, err := o.count()
	return time.Duration(n) * unit, err
}
