package loader

import (
	"cmp"
	"context"
	"regexp"
	"strings"
)

// textAffinity matches the declared types whose columns do not turn text into numbers.
var textAffinity = regexp.MustCompile(`^$|^ANY$|CHAR|CLOB|TEXT|BLOB`)

// compare goes by the columns' affinities and collations.
func (c *sqliteConn) compare(ctx context.Context, l *Loader) ([]comparison, error) {
	defer c.db.SetInterrupt(c.db.SetInterrupt(ctx))
	found := l.newSurvey(caselessASCII())
	for _, source := range found.sources {
		c.forgetAll() // a statement learns of a migration only when it runs
		s, err := c.prepare(source.query)
		if err == nil {
			err = found.addColumns(source, s.names, func(i int, f *finding) (column comparison, err error) {
				var collation string
				if table := s.ColumnTableName(i); table != "" {
					_, collation, _, _, _, _ = c.db.TableColumnMetadata(s.ColumnDatabaseName(i), table, s.ColumnOriginName(i)) // a table-valued function has none
				}
				switch strings.ToUpper(cmp.Or(f.collation, collation)) {
				case "NOCASE":
					column.letters = caselessASCII()
				case "RTRIM":
					column.padded = true
				}
				if declared := s.declared[i]; strings.Contains(declared, "INT") || !textAffinity.MatchString(declared) {
					column.kind = asNumber
				}
				return column, nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return found.conclude(c.definitions)
}

func (c *sqliteConn) definitions(names string) (views []string, err error) {
	s, _, err := c.db.Prepare("SELECT sql FROM sqlite_schema WHERE type = 'view' AND instr(',' || ? || ',', ',' || lower(name) || ',')")
	if err != nil {
		return nil, err
	}
	for err = s.BindText(1, names); err == nil && s.Step(); {
		views = append(views, s.ColumnText(0))
	}
	return views, cmp.Or(err, s.Err(), s.Close())
}
