package conf

import (
	"strings"
	"testing"
)

func TestDatabaseSchemes(t *testing.T) {
	for url, want := range map[Secret]Engine{
		"postgresql+asyncpg://h": Postgres, "postgis://h": Postgres, "JDBC:PostgreSQL://h": Postgres,
		"mariadb+mariadbconnector://h": MySQL, "mysql2://h": MySQL, "trilogy://h": MySQL, "jdbc:mysql://h": MySQL,
		"sqlite3:h": SQLite, "jdbc:sqlite:h": SQLite, "sqlite://h": SQLite,
		"postgres:h": "", "oracle://h": "", "h": "",
	} {
		if engine, rest := CutDatabaseScheme(url); engine != want || want != "" && rest != "h" {
			t.Errorf("%s: got %q and %q", string(url), engine, string(rest))
		}
	}
}

func TestDatabaseTLSAndPasswordAreChecked(t *testing.T) {
	for fields, want := range map[string]string{
		"url: 'mysql://h', tls: {ca: missing.pem}": "databases.a.tls: ca:",
		"url: 'sqlite:f', tls: {}":                 "databases.a.tls: has no use",
		"url: 'sqlite:f', password: p":             "databases.a.password: has no use",
	} {
		if _, err := Parse("t.yaml", []byte("databases: {a: {"+fields+"}}"), Overrides{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
