package connect

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"tiercache/internal/testbed"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	certs, strangers := testbed.NewCerts(t), testbed.NewCerts(t)
	for version, start := range map[string]func(testbed.TB, ...testbed.Option) *testbed.Database{
		"SELECT coalesce(version, '') FROM pg_stat_ssl WHERE pid = pg_backend_pid()":                       testbed.StartPostgres,
		"SELECT variable_value FROM information_schema.session_status WHERE variable_name = 'Ssl_version'": testbed.StartMariaDB,
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			db := start(t, testbed.TLS(certs))
			url, _, _ := strings.Cut(db.URL, "?")
			const secure, failed = "TLSv1.3", string(TLSFailed)
			for _, c := range []struct{ options, setting, want string }{
				{"sslmode=disable", "", ""},
				{"sslmode=prefer", "", secure},
				{"ssl-mode=REQUIRED&ssl_max_protocol_version=TLSv1.2", "", "TLSv1.2"},
				{"sslmode=verify-full", "", failed},
				{"sslmode=verify-full&sslrootcert=" + certs.CA, "", secure},
				{"sslmode=verify-ca&ssl-ca=" + certs.CA, "", secure},
				{"sslmode=require&ssl-ca=" + strangers.CA, "", failed},
				{"sslaccept=strict&sslcert=" + certs.CA, "", secure},
				{"sslmode=disable", "tls: {ca: " + certs.CA + "}", secure},
				{"sslmode=prefer", "tls: {ca: " + strangers.CA + "}", failed},
				{"", "tls: {server_name: localhost, ca: " + certs.CA + "}", secure},
				{"", "tls: {server_name: other.example, ca: " + certs.CA + "}", failed},
				{"sslmode=require", "tls: {insecure_skip_verify: true}", secure},
				{"useSSL=true&trustServerCertificate=false", "", failed},
				{"tlsVersion=TLSv1.3", "", secure},
			} {
				login := connector(t, Loads, url+"?"+c.options, c.setting)
				want(t, login, version, c.want)
				if db.Engine == "mysql" {
					if got := askRaw(t, login, version); got != c.want {
						t.Errorf("raw, with %+v: got %q", c, got)
					}
				}
			}
			if db.Engine == "mysql" {
				db.Exec("ALTER USER " + db.Name + "@'127.0.0.1' REQUIRE X509")
				want(t, connector(t, Loads, url, "tls: {ca: "+certs.CA+"}"), version, LoginRefused)
				want(t, connector(t, Loads, url, fmt.Sprintf("tls: {ca: %s, cert: %s, key: %s}", certs.CA, certs.Cert, certs.Key)), version, secure)
			}
		})
	}
}

func askRaw(t *testing.T, c *Connector, query string) string {
	conn, err := MySQL{Connector: c}.Raw(t.Context(), testbed.Patience)
	if err != nil {
		return outcome(err)
	}
	defer conn.Close()
	result, err := conn.Execute(query)
	if err != nil {
		t.Fatal(err)
	}
	answer, _ := result.GetString(0, 0)
	return answer
}

func TestRawGoesWithoutTLSOnlyIfItMay(t *testing.T) {
	t.Parallel()
	db := testbed.MariaDB(t)
	for option, want := range map[string]string{"tls=preferred": "1", "tls=skip-verify": string(TLSFailed)} {
		if got := askRaw(t, connector(t, Stream, db.URL+"?"+option), "SELECT '1'"); got != want {
			t.Errorf("%s: got %q", option, got)
		}
	}
}

func TestBarePasswordNeedsTLSOrLeave(t *testing.T) {
	t.Parallel()
	certs := testbed.NewCerts(t)
	for option, sent := range map[string]string{"": "", "ssl-mode=REQUIRED": iamToken, "allowCleartextPasswords=true": iamToken} {
		for name, open := range map[string]func(MySQL){
			"driver": func(m MySQL) { _, _ = m.Connect(t.Context()) },
			"raw":    func(m MySQL) { _, _ = m.Raw(t.Context(), testbed.Patience) },
		} {
			addr, heard := askForBarePassword(t, certs)
			open(MySQL{Connector: connector(t, Loads, "mysql://app:"+iamToken+"@"+addr+"/d?"+option)})
			if got := <-heard; got != sent {
				t.Errorf("%s, with %q: the server got %q", name, option, got)
			}
		}
	}
}

// askForBarePassword begins one login as RDS does for a user of IAM, which no server here can.
func askForBarePassword(t *testing.T, certs *testbed.Certs) (addr string, heard <-chan string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	password := make(chan string, 1)
	go func() {
		defer close(password)
		defer listener.Close()
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		var sequence byte
		send := func(payload string) {
			_, _ = conn.Write(append([]byte{byte(len(payload)), 0, 0, sequence}, payload...))
		}
		receive := func() string {
			var header [4]byte
			_, _ = io.ReadFull(conn, header[:])
			payload, _ := io.ReadAll(io.LimitReader(conn, int64(protocol.FixedLengthInt(header[:3]))))
			sequence = header[3] + 1
			return string(payload)
		}
		// Its capabilities are protocol 4.1, TLS, a long scramble and plugins.
		send("\x0a8.0\x00\x01\x00\x00\x00scramble\x00\x01\x8a\xff\x02\x00\x08\x00\x15" + strings.Repeat("\x00", 10) + "rest of that\x00mysql_native_password\x00")
		if len(receive()) == 32 { // a request for TLS
			conn = tls.Server(conn, certs.ClientConfig())
			receive()
		}
		send("\xfemysql_clear_password\x00")
		password <- strings.TrimSuffix(receive(), "\x00")
	}()
	return listener.Addr().String(), password
}
