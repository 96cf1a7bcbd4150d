package connect

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"golang.org/x/time/rate"

	"tiercache/internal/testbed"
)

func TestRefusedLoginReadsTheFilesAgain(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		user, successor := db.Name+"_a", db.Name+"_b"
		db.SetLogin(user, "one")
		userFile, writeUser := secretFile(t, user)
		passwordFile, writePassword := secretFile(t, "one")
		hostFile, writeHost := secretFile(t, db.Addr)
		c := connector(t, Loads, fmt.Sprintf("%s://${file:%s}:${file:%s}@${file:%s}/%s", db.Engine, userFile, passwordFile, hostFile, db.Name))
		c.rereads = rate.NewLimiter(0, 4)
		want(t, c, "SELECT 1", "1")

		db.SetLogin(user, iamToken)
		want(t, c, "SELECT 1", LoginRefused)
		writePassword(iamToken)
		var together sync.WaitGroup
		for range 5 {
			together.Go(func() { want(t, c, "SELECT 1", "1") })
		}
		together.Wait()

		db.SetLogin(user, "revoked")
		db.SetLogin(successor, "three")
		writeUser(successor)
		writePassword("three")
		writeHost(testbed.FreeAddr(t))
		if _, err := ask(t.Context(), c, "SELECT 1"); !strings.Contains(fmt.Sprint(err), "takes a reload") {
			t.Errorf("with another host: %v", err)
		}
		writeHost(db.Addr)
		want(t, c, "SELECT 1", "1")

		db.SetLogin(successor, "four")
		writePassword("four")
		want(t, c, "SELECT 1", LoginRefused) // the rereads are used up
	})
}

func TestPassfileIsReadAgainBesideASilentHost(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	passfile, write := secretFile(t, "*:*:*:*:one")
	c := connector(t, Loads, fmt.Sprintf("postgres://%s@%s,%s/%[1]s?passfile=%[4]s", db.Name, db.Addr, silentHost(t), passfile))
	db.SetLogin(db.Name, "two")
	write("*:*:*:*:two")
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	if _, err := ask(ctx, c, "SELECT 1"); err != nil {
		t.Error(err)
	}
}

func TestLibpqOptionsConnect(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	const name = "SHOW application_name"
	want(t, connector(t, Loads, db.URL+"&keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000"+
		"&gssencmode=prefer&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres&sslcompression=0&sslsni=1&requirepeer=postgres&replication=off"+
		"&ssl_min_protocol_version=TLSv1.2&load_balance_hosts=random&target_session_attrs=read-write&fallback_application_name=x"), name, "x")
	want(t, connector(t, Loads, db.URL+"&fallback_application_name=x&application_name=y"), name, "y")
	want(t, connector(t, Loads, strings.Replace(db.URL, "127.0.0.1", "localhost", 1)+"&host=/nowhere&hostaddr=127.0.0.1"), name, "tiercache")
}

func TestFaultsAreNotOutages(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		url := fmt.Sprintf("%s://%s:%s@%s/%[2]s?", db.Engine, db.Name, testbed.DatabasePassword, db.Addr)
		db.SetLogin(db.Name, testbed.DatabasePassword)
		faults := map[string]Cause{
			url + "no_such_setting=1":                             URLRefused,
			strings.Replace(url, "?", "_missing?", 1):             URLRefused,
			url + "password=wrong":                                LoginRefused,
			strings.Replace(url, db.Addr, testbed.FreeAddr(t), 1): "down",
		}
		if db.Engine == "postgres" {
			for _, o := range []string{"work_mem=lots", "channel_binding=require", "require_auth=md5", "target_session_attrs=standby"} {
				faults[url+o] = URLRefused
			}
		}
		if db.Engine == "postgres" || !testbed.OracleMySQL() { // which makes its own certificate
			faults[url+"sslmode=require"] = TLSFailed
		}
		for url, cause := range faults {
			want(t, connector(t, Loads, url), "SELECT 1", cause)
		}
	})
}
