package loader

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/go-sql-driver/mysql"
)

// mysqlComparisons has the types without a collation, by the driver's names.
var mysqlComparisons = map[string]comparison{
	"TINYINT": {kind: asNumber}, "SMALLINT": {kind: asNumber}, "MEDIUMINT": {kind: asNumber}, "INT": {kind: asNumber},
	"BIGINT": {kind: asNumber}, "DECIMAL": {kind: asNumber}, "YEAR": {kind: asNumber}, "DOUBLE": {kind: asFloat64}, "FLOAT": {kind: asFloat32},
	"DATE": {kind: asDate}, "DATETIME": {kind: asLocalTime}, "TIMESTAMP": {kind: asInstant},
	"BIT": unknownType("BIT"), "TIME": unknownType("TIME"), "JSON": unknownType("JSON"), "GEOMETRY": unknownType("GEOMETRY"),
}

// mysqlCollations remembers the comparison of each of a server's few hundred collations that is in use.
type mysqlCollations struct{ sync.Map }

// compare goes by the columns' types and collations, since MySQL tells nothing of a parameter.
func (c *mysqlConn) compare(ctx context.Context, l *Loader) ([]comparison, error) {
	found := l.newSurvey(caseless())
	for _, source := range found.sources {
		// The impossible condition keeps the query from running.
		from := " FROM (SELECT 1) one LEFT JOIN (" + source.query + "\n) k ON FALSE"
		result, err := c.queryAll(ctx, "SELECT k.*"+from, nil)
		if err == nil {
			err = found.addColumns(source, result.names, func(i int, f *finding) (comparison, error) {
				if known, ok := mysqlComparisons[strings.TrimPrefix(result.types[i], "UNSIGNED ")]; ok {
					return known, nil
				}
				if f.collation != "" {
					return c.compareCollation(ctx, strings.ToLower(f.collation))
				}
				if !found.readsTable(source) {
					return comparison{unknown: "its query for keys reads no column, and so has no collation", remedy: "select the key from its table"}, nil
				}
				rows, err := c.queryRows(ctx, "SELECT COLLATION(k."+quoteMySQL(result.names[i])+")"+from, nil)
				if err != nil {
					return comparison{}, err
				}
				return c.compareCollation(ctx, string(rows[0][0].text))
			})
		}
		// This class is a fault of the SQL or its privileges, which another try would not mend.
		if serverErr, ok := errors.AsType[*mysql.MySQLError](err); ok && string(serverErr.SQLState[:2]) == "42" {
			found.giveUp(err, c.grantFor(ctx, source, serverErr))
		} else if err != nil {
			return nil, err
		}
	}
	if found.ignoresCase() { // then so does lower() of the column, in a view or a function
		return found.conclude(func(string) ([]string, error) { return nil, nil })
	}
	return found.conclude(func(names string) (definitions []string, err error) {
		rows, err := c.queryRows(ctx, mysqlDefinitionsQuery, []arg{{text: names}, {text: names}})
		for _, row := range rows {
			definitions = append(definitions, string(row[0].text))
		}
		return definitions, err
	})
}

// mysqlDefinitionsQuery gives no text for what the user may not see.
const mysqlDefinitionsQuery = `SELECT CONVERT(VIEW_DEFINITION USING utf8mb4) FROM information_schema.VIEWS
	WHERE TABLE_SCHEMA = DATABASE() AND FIND_IN_SET(CAST(LOWER(TABLE_NAME) AS BINARY), CAST(? AS BINARY))
	UNION ALL SELECT CONVERT(ROUTINE_DEFINITION USING utf8mb4) FROM information_schema.ROUTINES
	WHERE ROUTINE_SCHEMA = DATABASE() AND FIND_IN_SET(CAST(LOWER(ROUTINE_NAME) AS BINARY), CAST(? AS BINARY))`

// grantFor returns the remedy for a watched column that the user may not read, or else nothing.
func (c *mysqlConn) grantFor(ctx context.Context, source keySource, refusal *mysql.MySQLError) string {
	const noColumnPrivilege = 1143
	if source.table == "" || refusal.Number != mysqlNoPrivilege && refusal.Number != noColumnPrivilege {
		return ""
	}
	rows, err := c.queryRows(ctx, "SELECT CURRENT_USER(), DATABASE()", nil)
	if err != nil {
		return ""
	}
	account, table := string(rows[0][0].text), source.table
	if !strings.Contains(table, "`.`") {
		table = quoteMySQL(string(rows[0][1].text)) + "." + table
	}
	at := strings.LastIndexByte(account, '@')
	return fmt.Sprintf("run GRANT SELECT (%s) ON %s TO %s@%s", strings.Join(source.columns, ", "), table,
		quoteMySQL(account[:max(at, 0)]), quoteMySQL(account[at+1:]))
}

// compareCollation asks for the weight of each character, since no rule holds
// for all collations: ü equals u in some, ue or y in others.
func (c *mysqlConn) compareCollation(ctx context.Context, name string) (comparison, error) {
	if name == "binary" {
		return comparison{}, nil
	}
	if known, ok := c.collations.Load(name); ok {
		return known.(comparison), nil
	}
	charset, _, _ := strings.Cut(name, "_")
	collated := func(text string) string {
		return fmt.Sprintf("CONVERT(%s USING %s) COLLATE %s", text, quoteMySQL(charset), quoteMySQL(name))
	}
	rows, err := c.queryRows(ctx, "SELECT "+collated("'a'")+" = "+collated("'a '"), nil)
	if err != nil {
		return comparison{}, err
	}
	found := comparison{padded: string(rows[0][0].text) == "1"}
	if !strings.HasSuffix(name, "_bin") {
		character := collated("CHAR(n USING utf32)")
		// A character that the character set lacks has become a question mark.
		rows, err = c.queryRows(ctx, fmt.Sprintf("SELECT n, WEIGHT_STRING(%s) FROM (%s) codes WHERE n = 63 OR HEX(CONVERT(%[1]s USING utf32)) <> '0000003F'",
			character, codePoints()), nil)
		if err != nil {
			return comparison{}, err
		}
		weights := make(map[rune]string, len(rows))
		for _, row := range rows {
			n, _ := strconv.ParseInt(string(row[0].text), 10, 32) // one of our own numbers
			weights[rune(n)] = string(row[1].text)
		}
		found.letters = newAlphabet(weights)
		found.letters.composes = !strings.Contains(name, "_general_") && strings.HasPrefix(charset, "u")
		found.letters.oneEmoji = weights['😀'] != "" && weights['😀'] == weights['😁']
	}
	c.collations.Store(name, found)
	return found, nil
}

// codePoints is a query for the blocks in which a character may equal another. It leaves out the ideographs and Hangul.
func codePoints() string {
	numbers := func(spans ...[2]int) string {
		var selects []string
		for _, span := range spans {
			for n := span[0]; n <= span[1]; n++ {
				selects = append(selects, fmt.Sprintf("SELECT %d AS n", n))
			}
		}
		return strings.Join(selects, " UNION ALL ")
	}
	return fmt.Sprintf("SELECT 256 * a.n + 16 * b.n + c.n AS n FROM (%s) a, (%s) b, (%[2]s) c",
		numbers([2]int{0, 0x33}, [2]int{0xA6, 0xAB}, [2]int{0xF9, 0xFF}, [2]int{0x1D4, 0x1D7}, [2]int{0x1F1, 0x1F6}), numbers([2]int{0, 15}))
}

func quoteMySQL(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
