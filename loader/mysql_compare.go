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
	all := l.comparisonsOfWording(caseless())
	for _, query := range l.keySources() {
		// The impossible condition keeps the query from running.
		from := " FROM (SELECT 1) one LEFT JOIN (" + query + "\n) k ON FALSE"
		result, err := c.queryAll(ctx, "SELECT k.*"+from, nil)
		if err == nil {
			err = l.eachTextColumn(all, result.names, func(i int, w wording) (comparison, error) {
				if known, ok := mysqlComparisons[strings.TrimPrefix(result.types[i], "UNSIGNED ")]; ok {
					return known, nil
				}
				if w.collation != "" {
					return c.compareCollation(ctx, strings.ToLower(w.collation))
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
			l.giveUp(all, err)
		} else if err != nil {
			return nil, err
		}
	}
	return all, nil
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
