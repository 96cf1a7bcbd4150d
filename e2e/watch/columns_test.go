package watch_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/google/uuid"

	"tiercache/internal/testbed"
)

// A keyColumn is a column that a loader can find its rows by.
type keyColumn struct {
	sqlType string
	param   string // the type of the key's parameter
	draw    drawValue
}

// drawValue makes up a value, and ways in which a client might spell it.
type drawValue func(*rand.Rand) (value string, spellings []string)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func integers(low, high int64) drawValue {
	return func(r *rand.Rand) (string, []string) {
		text := fmt.Sprint(pick(r, low, high, high-r.Int64N(high), r.Int64N(min(high, 10))))
		return text, []string{text}
	}
}

func words(r *rand.Rand) (string, []string) {
	var word string
	for range 1 + r.IntN(3) {
		word += pick(r, "a", "A", "b", "B", "e", "é", "É", "ü", "7", "-")
	}
	word += pick(r, "", "", " ")
	unaccented := strings.NewReplacer("é", "e", "É", "E", "ü", "u").Replace
	swedish := strings.NewReplacer("é", "e", "É", "E", "ü", "y").Replace
	asciiLower := strings.NewReplacer("A", "a", "B", "b", "E", "e").Replace
	var spellings []string
	for _, s := range []string{word, unaccented(word), swedish(word)} {
		spellings = append(spellings, s, strings.ToLower(s), strings.ToUpper(s), asciiLower(s))
	}
	for _, s := range spellings {
		spellings = append(spellings, strings.TrimSpace(s))
	}
	return word, spellings
}

func decimals(r *rand.Rand) (string, []string) {
	short := fmt.Sprint(float64(r.IntN(2000)-500) / pick(r, 1.0, 4, 10))
	long := short + ".0"
	if strings.Contains(short, ".") {
		long = short + "0"
	}
	return short, []string{short, long}
}

func booleans(r *rand.Rand) (string, []string) {
	spellings := pick(r, []string{"true", "t", "1", "yes"}, []string{"false", "f", "0", "no"})
	return spellings[0], spellings
}

func uuids(r *rand.Rand) (string, []string) {
	var id uuid.UUID
	for i := range id {
		id[i] = byte(r.Uint32())
	}
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return pick(r, id.String(), strings.ToUpper(id.String())), []string{id.String()}
}

func moments(layouts ...string) drawValue {
	return func(r *rand.Rand) (string, []string) {
		at := time.Unix(1e9+r.Int64N(1e9), 0).UTC()
		var spellings []string
		for _, layout := range layouts {
			spellings = append(spellings, at.Format(layout))
		}
		return spellings[0], spellings
	}
}

func labels(r *rand.Rand) (string, []string) {
	label := pick(r, "red", "Green", "blue")
	return label, []string{label, strings.ToLower(label), strings.ToUpper(label)}
}

func intervals(r *rand.Rand) (string, []string) {
	days := 1 + r.IntN(9)
	return fmt.Sprint(days, " days"), []string{fmt.Sprint(days, " days"), fmt.Sprint(24*days, " hours")}
}

var (
	dates      = moments(time.DateOnly, "20060102")
	localTimes = moments(time.DateTime, "2006-01-02T15:04:05")
)

// An engine is a database, and the columns to try on it.
type engine struct {
	open    func(testbed.TB) *testbed.Database
	setUp   string
	columns func(*rand.Rand) []keyColumn
}

var engines = map[string]engine{
	"postgres": {
		open: testbed.Postgres,
		setUp: `CREATE EXTENSION citext; CREATE DOMAIN code AS char(6); CREATE DOMAIN serial_number AS int;
			CREATE TYPE colour AS ENUM ('red', 'Green', 'blue'); CREATE PUBLICATION tiercache FOR ALL TABLES;
			CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`,
		columns: func(r *rand.Rand) []keyColumn {
			collated := func(sqlType string) string { return sqlType + pick(r, "", ` COLLATE "C"`, ` COLLATE "und-x-icu"`) }
			return []keyColumn{
				{"smallint", "int", integers(-1<<15, 1<<15-1)},
				{"bigint", "int", integers(-1<<63, 1<<63-1)},
				{"serial_number", pick(r, "int", "text"), integers(-1<<31, 1<<31-1)},
				{"numeric(8,2)", "int", integers(-9999, 9999)},
				{pick(r, "numeric(8,2)", "numeric"), "text", decimals},
				{pick(r, "real", "double precision"), "text", decimals},
				{collated(pick(r, "text", "varchar(9)")), "text", words},
				{collated("char(6)"), "text", words},
				{collated("citext"), "text", words},
				{"text COLLATE caseless", "text", words},
				{"code", "text", words},
				{"bytea", "text", words},
				{"boolean", "text", booleans},
				{"colour", "text", labels},
				{"uuid", pick(r, "uuid", "text"), uuids},
				{"date", "text", moments(time.DateOnly)},
				{"timestamp", "text", localTimes},
				{"timestamptz", "text", moments("2006-01-02 15:04:05+00", time.RFC3339)},
				{"interval", "text", intervals},
			}
		},
	},
	"mysql": {
		open: testbed.MySQL,
		columns: func(r *rand.Rand) []keyColumn {
			modern := []string{"utf8mb4_general_nopad_ci", "utf8mb4_uca1400_as_ci", "utf8mb4_nopad_bin"}
			if testbed.OracleMySQL() {
				modern = []string{"utf8mb4_0900_ai_ci", "utf8mb4_0900_as_ci", "utf8mb4_0900_as_cs"}
			}
			collated := func(collations ...string) string {
				return pick(r, "varchar(9)", "char(6)", "tinytext") + " COLLATE " + pick(r, collations...)
			}
			return []keyColumn{
				{"tinyint", pick(r, "int", "text"), integers(-128, 127)},
				{"mediumint unsigned", "int", integers(0, 1<<24-1)},
				{"int(10) unsigned zerofill", "int", integers(0, 1<<32-1)},
				{"bigint", "int", integers(-1<<63, 1<<63-1)},
				{"decimal(8,2)", "int", integers(-9999, 9999)},
				{pick(r, "decimal(8,2)", "double"), "text", decimals},
				{collated("utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb3_general_ci"), "text", words},
				{collated(modern...), "text", words},
				{collated("utf8mb4_bin"), "text", words},
				{collated("latin1_swedish_ci", "latin1_general_cs", "utf16_general_ci"), "text", words},
				{"varbinary(12)", "text", words},
				{"enum('red', 'Green', 'blue')", "text", labels},
				{"char(36)", "uuid", uuids},
				{"date", "text", dates},
				{pick(r, "datetime", "datetime(3)"), "text", localTimes},
			}
		},
	},
	"sqlite": {
		open: testbed.SQLite,
		columns: func(r *rand.Rand) []keyColumn {
			return []keyColumn{
				{"integer", pick(r, "int", "text"), integers(-1<<63, 1<<63-1)},
				{pick(r, "real", "text"), "int", integers(-9999, 9999)},
				{pick(r, "real", "numeric"), "text", decimals},
				{"text", "text", words},
				{"text COLLATE NOCASE", "text", words},
				{"text COLLATE RTRIM", "text", words},
				{"text COLLATE NOCASE", "uuid", uuids},
				{"date", "text", moments(time.DateOnly)},
			}
		},
	},
}
