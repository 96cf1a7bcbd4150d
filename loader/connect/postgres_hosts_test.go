package connect

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

// silentHost accepts connections, and never answers.
func silentHost(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func TestSilentHostIsPassedOver(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	for _, option := range []string{"", "&connect_timeout=600"} {
		t.Run(option, func(t *testing.T) {
			t.Parallel()
			c := connector(t, Loads, db.URLAt(silentHost(t)+","+testbed.FreeAddr(t)+","+db.Addr)+option)
			ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
			defer cancel()
			if got, err := ask(ctx, c, "SELECT 1"); got != "1" {
				t.Fatal(err)
			}
			if order := c.login.Load().postgres.order(); order[2] != 0 {
				t.Errorf("the next connection tries the hosts in the order %v", order)
			}
		})
	}
}

func TestSlowHostMayStillWin(t *testing.T) {
	t.Parallel()
	p := &postgresLogin{hosts: connector(t, Loads, "postgres://u@a,b/d").login.Load().postgres.hosts}
	p.hosts[0].config.ConnectTimeout = time.Millisecond
	secondBegan, discarded := make(chan struct{}), make(chan int)
	a := firstHost(t.Context(), p, p.order(), func(ctx context.Context, host int) attempt[int] {
		if host == 0 {
			<-secondBegan
		} else {
			close(secondBegan)
			<-ctx.Done()
		}
		return attempt[int]{host: host, conn: host}
	}, func(conn int) { discarded <- conn }, nil)
	if late := <-discarded; a.conn != 0 || late != 1 {
		t.Errorf("host %d won, and host %d was hung up on", a.conn, late)
	}
}

func TestSlowHostOutlastsAnothersRefusal(t *testing.T) {
	t.Parallel()
	p := &postgresLogin{hosts: connector(t, Loads, "postgres://u@a,b/d").login.Load().postgres.hosts}
	p.hosts[0].config.ConnectTimeout = time.Millisecond
	filesRead := make(chan struct{})
	a := firstHost(t.Context(), p, p.order(), func(_ context.Context, host int) attempt[int] {
		if host == 1 {
			return attempt[int]{host: host, err: &Fault{Cause: LoginRefused}}
		}
		<-filesRead
		return attempt[int]{}
	}, func(int) {}, func() bool { close(filesRead); return false })
	if a.err != nil {
		t.Error("the slow host was given up")
	}
}

func TestPrimaryAndStandby(t *testing.T) {
	t.Parallel()
	db := testbed.StartPostgres(t)
	standby, gone := testbed.StartStandby(t, db), testbed.FreeAddr(t)
	const kind = "SELECT CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE 'primary' END"
	urlOf := func(hosts, option string) string {
		return db.URLAt(strings.NewReplacer("primary", db.Addr, "standby", standby, "gone", gone).Replace(hosts)) + option
	}
	const attrs = "&target_session_attrs="
	for _, c := range []struct {
		purpose                     Purpose
		hosts, option, fields, want string
	}{
		{Loads, "standby,primary", "", "", "standby"},
		{Loads, "standby,primary", attrs + "read-write", "", "primary"},
		{Loads, "primary,standby", attrs + "prefer-standby", "", "standby"},
		{Loads, "primary,gone", attrs + "prefer-standby", "", "primary"},
		{Loads, "standby,standby", attrs + "primary", "", string(URLRefused)},
		{Loads, "standby,gone", attrs + "primary", "", "down"},
		{Loads, "standby,primary", "", watched, "primary"},
		{Loads, "standby,gone", "", watched, "down"},
		{Loads, "standby,gone", attrs + "any", watched, "standby"},
		{Stream, "standby,primary", "", watched, "primary"},
		{Stream, "standby,primary", attrs + "prefer-standby&load_balance_hosts=random", watched, "primary"},
		{Stream, "standby,gone", "", watched, "down"},
		{Stream, "primary,standby", attrs + "standby", watched, "standby"},
		{Stream, "standby", "", watched, "standby"},
	} {
		if got, err := ask(t.Context(), connector(t, c.purpose, urlOf(c.hosts, c.option), c.fields), kind); got != c.want {
			t.Errorf("%+v: got %s (%v)", c, got, err)
		}
	}

	balanced := connector(t, Loads, urlOf("primary,standby", "&load_balance_hosts=random"))
	seen := map[string]bool{}
	testbed.Eventually(t, "both hosts are used", func() bool {
		got, _ := ask(t.Context(), balanced, kind)
		seen[got] = true
		return seen["primary"] && seen["standby"]
	})
	if !balanced.Session().MayLag {
		t.Error("loads that reach a standby may lag")
	}

	proxy := testbed.StartProxy(t, db.Addr)
	pinned := Postgres{Connector: connector(t, Stream, urlOf(proxy.Addr+",primary", "")), Pin: new(Pin)}
	conn, err := pinned.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	ClosePostgres(conn)
	proxy.Cut()
	if _, err := pinned.Connect(t.Context()); err == nil {
		t.Error("a pinned connection went to another host")
	}
}
