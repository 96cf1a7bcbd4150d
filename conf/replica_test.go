package conf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func withReplica(t *testing.T, upstream, replica string) (*Config, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "tiercache.yaml")
	if err := os.WriteFile(file, []byte("upstream: {"+upstream+", replica: '"+replica+"'}"), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(file, Overrides{})
}

func TestReplicaHasWhatItsURLDoesNotSayFromTheUpstream(t *testing.T) {
	const master = "url: 'rediss://app:secret@far/2', tls: {server_name: shared}"
	for url, want := range map[string]struct {
		user, password, serverName string
		tls                        bool
	}{
		"redis://near":                   {"app", "secret", "shared", true},
		"rediss://:own@near/2":           {"", "own", "shared", true},
		"redis://me:own@near?ssl=false":  {"me", "own", "", false},
		"rediss://near?skip_verify=true": {"app", "secret", "", true},
		"unix:///run/near.sock":          {"app", "secret", "", false},
	} {
		cfg, err := withReplica(t, master, url)
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		got := cfg.Replica()
		if got.Username != want.user || string(got.Password) != want.password || (got.TLS != nil) != want.tls || want.tls && got.TLS.ServerName != want.serverName {
			t.Errorf("%s: got %+v with %+v", url, got, got.TLS)
		}
	}
}

func TestReplicaIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"cluster: {addrs: ['far:6379']}", "redis://near", "cannot be used with upstream.cluster"},
		{"url: 'redis://far'", "redis://far:6379", "the same server"},
		{"url: 'redis://far'", "redis://near/3", "another database"},
		{"url: 'redis://far'", "redis://me@near", "no password"},
		{"url: 'redis://far'", "http://:hunter2@near", "want redis://"},
	} {
		_, err := withReplica(t, c[0], c[1])
		if err == nil || !strings.Contains(err.Error(), replicaPath) || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", c[1], err, c[2])
		}
	}
}

func TestOnlyAReplicasAddressNeedsARestart(t *testing.T) {
	old, _ := withReplica(t, "url: 'redis://far'", "redis://:one@near")
	for url, restarts := range map[string]int{"redis://:two@near": 0, "redis://:one@other": 1, "rediss://:one@near": 1} {
		next, _ := withReplica(t, "url: 'redis://far'", url)
		if fields := old.NeedsRestart(next); len(fields) != restarts {
			t.Errorf("%s: a restart is needed for %v", url, fields)
		}
	}
}
