package connect

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/conf"
)

const iamToken = "db.example:5432/?Action=connect&DBUser=app&X-Amz-Credential=KEY%2F20300101%2Frds-db&X-Amz-Security-Token=a%2Bb%3D&X-Amz-Signature=0f"

// describe shows the user, the password, the database, each host with its TLS, and what the server is sent.
func describe(c *Connector) string {
	security := func(config *tls.Config, optional bool) string {
		switch {
		case config == nil:
			return "plain"
		case optional:
			return "prefer"
		case !config.InsecureSkipVerify:
			return "verify:" + config.ServerName
		}
		return "require"
	}
	l := c.login.Load()
	if l.mysql != nil {
		m := l.mysql.config
		return fmt.Sprintf("%s:%s %s %s %s %v", m.User, m.Passwd, m.DBName, m.Addr, security(m.TLS, m.AllowFallbackToPlaintext), slices.Sorted(maps.Keys(m.Params)))
	}
	first := l.postgres.hosts[0].config
	text := fmt.Sprintf("%s:%s %s", first.User, first.Password, first.Database)
	for _, h := range l.postgres.hosts {
		text += fmt.Sprintf(" %s %s", net.JoinHostPort(h.config.Host, fmt.Sprint(h.config.Port)), security(h.config.TLSConfig, !demandsTLS(&h.config.Config)))
	}
	sent := slices.DeleteFunc(slices.Sorted(maps.Keys(first.RuntimeParams)), func(name string) bool { return name == "application_name" })
	return fmt.Sprint(text, " ", sent)
}

func TestURLsAsTheyAreHandedOut(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"postgres://u:p%40%2F+@h/d":                                                 "u:p@/+ d h:5432 prefer []",
		"postgres://u:p?#:ss@h/d":                                                   "u:p?#:ss d h:5432 prefer []",
		"mysql://u:p@ss@h/d?a=b@c":                                                  "u:p@ss d h:3306 plain [a]",
		"postgres://u:" + iamToken + "@h/d":                                         "u:" + iamToken + " d h:5432 prefer []",
		"postgres://h/d?user=u@server&password=p+q":                                 "u@server:p+q d h:5432 prefer []",
		"postgresql+psycopg2://u:p@a:1,b,[::1]:3,[::2]/d?sslmode=verify-full":       "u:p d a:1 verify:a b:5432 verify:b [::1]:3 verify:::1 [::2]:5432 verify:::2 []",
		"postgis://u:p@/d?host=a,b&port=7":                                          "u:p d a:7 prefer b:7 prefer []",
		"postgresql://u:p@%2Frun%2Fpg/d":                                            "u:p d /run/pg:5432 plain []",
		"postgres://u:p@/d?hostaddr=127.0.0.1,::1&port=1,2":                         "u:p d 127.0.0.1:1 prefer [::1]:2 prefer []",
		"postgresql://u:p@h/d?sslmode=require&channel_binding=require&options=a%3D": "u:p d h:5432 require [options]",
		"postgres://u.ref:p@h:6543/d?sslmode=require&supa=base-pooler.x":            "u.ref:p d h:6543 require []",
		"postgresql://u:p@h/d?schema=s&pgbouncer=true&connection_limit=1":           "u:p d h:5432 prefer []",
		"postgres://u:p@h/d?pool=5&encoding=unicode&prepared_statements=false":      "u:p d h:5432 prefer []",
		"postgres://u:p@h/d?search_path=s&app.tenant=1&DateStyle=ISO":               "u:p d h:5432 prefer [DateStyle app.tenant search_path]",
		"postgres://u:p@h/d?sslmode=no-verify":                                      "u:p d h:5432 require []",
		"postgres://u:p@h/d?sslmode=require&sslmode=disable":                        "u:p d h:5432 plain []",
		"postgres://u:p@h/d?ssl=true&sslmode=disable":                               "u:p d h:5432 require []",
		"postgres://u:p@h/d?requiressl=1":                                           "u:p d h:5432 require []",
		"jdbc:postgresql://h/d?user=u&password=p&ssl=true&ApplicationName=a":        "u:p d h:5432 verify:h []",
		"jdbc:postgresql://h/d?user=u&password=p&ssl=true&sslmode=require":          "u:p d h:5432 require []",

		"mysql://u:p%40ss%2F@h/d?tls=true":                                     "u:p@ss/ d h:3306 verify:h []",
		"mysql://u:" + iamToken + "@h/d?ssl-mode=REQUIRED":                     "u:" + iamToken + " d h:3306 require []",
		"mariadb://u:p@[::1]:7/d@replica?sslMode=VERIFY_IDENTITY":              "u:p d@replica [::1]:7 verify:::1 []",
		"mysql2://u:p@h/d?reconnect=true&pool=5&timeout=5000&strict=true":      "u:p d h:3306 plain []",
		"trilogy://u:p@h/d?ssl_mode=preferred&encoding=utf8mb4":                "u:p d h:3306 prefer []",
		"mysql+pymysql://u:p@h/d?charset=utf8mb4,utf8&ssl_verify_identity=1":   "u:p d h:3306 verify:h []",
		"mysql://u:p@h/d?sslaccept=strict&connection_limit=3":                  "u:p d h:3306 verify:h []",
		`mysql://u:p@h/d?ssl={"rejectUnauthorized":true}`:                      "u:p d h:3306 verify:h []",
		"mysql://u:p@h/d?tls=true&allowFallbackToPlaintext=true":               "u:p d h:3306 prefer []",
		"mysql://u:p@h/d?ssl-mode=REQUIRED&allowFallbackToPlaintext=true":      "u:p d h:3306 require []",
		"mysql://u:p@/d?unix_socket=/run/my.sock&sql_mode='ANSI'&parseTime=1":  "u:p d /run/my.sock plain [sql_mode]",
		"jdbc:mysql://h/d?user=u&password=p&useSSL=true&serverTimezone=UTC":    "u:p d h:3306 require []",
		"jdbc:mariadb://h/d?user=u&password=p&useSSL=false&connectTimeout=500": "u:p d h:3306 plain []",
	} {
		if got := describe(connector(t, Loads, url)); got != want {
			t.Errorf("%s\n got %s\nwant %s", url, got, want)
		}
	}
}

func TestWhatCannotBeHonouredIsNamed(t *testing.T) {
	t.Parallel()
	const postgres, mysql = "postgres://u:hunter2@h/d?", "mysql://u:hunter2@h/d?"
	for base, options := range map[string]string{
		postgres: `gssencmode=require replication=database sslcrl=f sslcrldir=d sslkeylogfile=f scram_client_key=hunter2 oauth_issuer=i
			sslmode=hunter2 sslnegotiation=x ssl_min_protocol_version=SSLv3 keepalives_idle=x tcp_user_timeout=-1 load_balance_hosts=x
			target_session_attrs=x connect_timeout=x channel_binding=x require_auth=x hostaddr=name hostaddr=127.0.0.1,127.0.0.2
			sslidentity=f.p12 sslfactory=my.Own socketFactory=x force_ssl=1 sslkey=-----BEGIN%20hunter2 requirepeer=me&host=/run`,
		mysql: `ssl-mode=x tls=custom ssl=Amazon+RDS ssl-cipher=x sslcapath=d sslpassword=hunter2 trustCertificateKeyStoreUrl=f
			init_command=x sessionVariables=x read_default_file=f parseTime=hunter2 tlsVersions=x useSSL=x`,
	} {
		for _, o := range strings.Fields(options) {
			name, _, _ := strings.Cut(o, "=")
			_, err := tryNew(Loads, base+o)
			if text := fmt.Sprint(err); !strings.Contains(text, "databases.db.url: ") || !strings.Contains(text, name) || strings.Contains(text, "hunter2") {
				t.Errorf("%s: got %v", o, err)
			}
		}
	}
	for url, want := range map[string]string{
		"postgres://u:hunter2/@h/d":                "%2F",
		"postgres://u:1/hunter2@h/d":               "%2F",
		"mysql://u:a@hunter2/b@h/d":                "%2F",
		"mysql://u:hunter2%@h/d":                   "%25",
		mysql + "reconnect=true?ssl-mode=REQUIRED": "second ?",
		"mysql://u:hunter2@a,b/d":                  "several hosts",
		mysql + "ssl-ca=/no/such/file":             "/no/such/file",
	} {
		if _, err := tryNew(Loads, url); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

func TestNoSettingTakesBackADemandToCheck(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"postgres://h/d?sslmode=verify-full", "postgres://h/d?sslmode=require&sslrootcert=f", "mysql://h/d?tls=true"} {
		if _, err := tryNew(Loads, url, "tls: {insecure_skip_verify: true}"); !strings.Contains(fmt.Sprint(err), "insecure_skip_verify turns off") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestServiceFileThatNamesAnotherDatabaseIsAnotherPlace(t *testing.T) {
	t.Parallel()
	services, rewrite := secretFile(t, "[shop]\nhost=h\ndbname=a")
	url := "postgres://?service=shop&servicefile=" + services
	before := connector(t, Loads, url)
	rewrite("[shop]\nhost=h\ndbname=b")
	if after := connector(t, Loads, url); before.Same(after) || before.Place() == after.Place() {
		t.Errorf("both are %s", after.Place())
	}
}

func TestLibpqReadsTheEnvironmentAndAServiceFile(t *testing.T) {
	services, _ := secretFile(t, "[shop]\nhost=h\nuser=u\ndbname=d\nkeepalives_idle=7\ngssencmode=disable")
	t.Setenv("PGREQUIRESSL", "1")
	t.Setenv("PGPASSWORD", "p")
	c := connector(t, Loads, "postgres://?service=shop&servicefile="+services)
	if got, idle := describe(c), c.login.Load().postgres.dialer.KeepAliveConfig.Idle; got != "u:p d h:5432 require []" || idle != 7*time.Second {
		t.Errorf("got %s, and keepalives after %v", got, idle)
	}
}

func TestPasswordSettingAndPassfile(t *testing.T) {
	t.Parallel()
	for watchURL, want := range map[string]string{"postgres://u@w/d": "u:a/%b ", "postgres://u:own@w/d": "u:own ", "postgres://other@w/d": "other: "} {
		if got := describe(connector(t, Stream, "postgres://u:p@h/d", "password: a/%b", "watch_url: '"+watchURL+"'")); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", watchURL, got)
		}
	}
	if got := describe(connector(t, Stream, "postgres://u@h/d?sslmode=require", "password: p", "watch_url: 'postgres://u@w/d'")); !strings.Contains(got, " require ") {
		t.Errorf("the stream has the password, and not its TLS: %s", got)
	}
	passfile, _ := secretFile(t, "a:*:*:u:one\nb:*:*:u:two")
	if hosts := connector(t, Loads, "postgres://u@a,b/d?passfile="+passfile).login.Load().postgres.hosts; hosts[1].config.Password != "two" {
		t.Errorf("the second host has the password %q", hosts[1].config.Password)
	}
}

func TestOnlyAPasswordLeavesAConnectorTheSame(t *testing.T) {
	t.Parallel()
	c := connector(t, Loads, "postgres://u:hunter2@h/d")
	for url, same := range map[string]bool{
		"postgresql://u:new@h/d": true, "postgres://u@h/d?password=new": true,
		"postgres://v:hunter2@h/d": false, "postgres://u:hunter2@i/d": false, "postgres://u:hunter2@h/e": false, "postgres://u:hunter2@h/d?schema=s": false,
	} {
		if other := connector(t, Loads, url); c.Same(other) != same || (c.Place() == other.Place()) != same {
			t.Errorf("%s: want the same to be %t", url, same)
		}
	}
	if secured := connector(t, Loads, "postgres://u@h/d", "tls: {}"); c.Same(secured) || c.Place() != secured.Place() || strings.Contains(c.Place(), "hunter2") {
		t.Errorf("a new tls setting must replace the connections, and keep the place %s", c.Place())
	}
}

// FuzzURL checks that any text is parsed or refused, and that an escaped login and database come back whole.
func FuzzURL(f *testing.F) {
	f.Add("u:p@a:1,[::1]/d?sslmode=require&x=%20", "app", "p@ss/?", "shop")
	f.Add("u:"+iamToken+"@h", "", iamToken, "a@b")
	f.Fuzz(func(t *testing.T, text, user, password, database string) {
		if a, err := parseURL(conf.Secret("postgres://" + text)); err == nil {
			_, _, _ = postgresKeywords(a, nil, new(tlsWishes))
			var m mysqlLogin
			for _, o := range a.options {
				_ = m.take(o)
			}
		}
		a, err := parseURL(conf.Secret("mysql://" + url.UserPassword(user, password).String() + "@h:1/" + strings.ReplaceAll(url.PathEscape(database), "@", "%40")))
		if err != nil || a.user != user || string(a.password) != password || a.database != database || a.hosts[0] != "h" {
			t.Errorf("got %+v, %v", a, err)
		}
	})
}
