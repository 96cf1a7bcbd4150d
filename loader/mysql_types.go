package loader

import (
	"bytes"
	"context"
	"database/sql/driver"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// A mysqlType says how to read a column's bytes.
type mysqlType byte

const (
	mysqlString mysqlType = iota
	mysqlText             // on MariaDB, possibly JSON
	mysqlJSON
	mysqlDecimal
	mysqlBit
	mysqlBytes
	mysqlDate
	mysqlDateTime
	mysqlTimestamp
)

var mysqlTypeNames = map[string]mysqlType{
	"TEXT": mysqlText, "MEDIUMTEXT": mysqlText, "LONGTEXT": mysqlText, "JSON": mysqlJSON,
	"DECIMAL": mysqlDecimal, "UNSIGNED BIGINT": mysqlDecimal, "BIT": mysqlBit,
	"BINARY": mysqlBytes, "VARBINARY": mysqlBytes, "GEOMETRY": mysqlBytes, "VECTOR": mysqlBytes,
	"TINYBLOB": mysqlBytes, "BLOB": mysqlBytes, "MEDIUMBLOB": mysqlBytes, "LONGBLOB": mysqlBytes,
	"DATE": mysqlDate, "DATETIME": mysqlDateTime, "TIMESTAMP": mysqlTimestamp,
}

func mysqlTypes(rows mysqlRows) []mysqlType {
	types := make([]mysqlType, len(rows.Columns()))
	for i := range types {
		types[i] = mysqlTypeNames[rows.ColumnTypeDatabaseTypeName(i)]
	}
	return types
}

func (t mysqlType) cell(s *scratch, value driver.Value) cell {
	switch v := value.(type) {
	case int64:
		return s.integer(v)
	case uint64:
		return s.keep(kindLiteral, strconv.AppendUint(*s, v, 10))
	case float32:
		return s.float(float64(v), 32)
	case float64:
		return s.float(v, 64)
	case []byte:
		return t.bytesCell(s, v)
	case string:
		return t.bytesCell(s, []byte(v))
	default:
		return cell{}
	}
}

func (t mysqlType) bytesCell(s *scratch, text []byte) cell {
	switch t {
	case mysqlJSON:
		return cell{kindJSON, text}
	case mysqlDecimal:
		return decimal(text)
	case mysqlBytes:
		return cell{kindBytes, text}
	case mysqlDate, mysqlDateTime, mysqlTimestamp:
		if bytes.HasPrefix(text, zeroDate.text) {
			return zeroDate
		}
		if t != mysqlDate {
			return s.timestamp(text, t == mysqlTimestamp)
		}
	case mysqlString, mysqlText, mysqlBit: // a bitColumn reads the last
	}
	return cell{kindText, text}
}

// MariaDB's JSON is LONGTEXT with a json_valid check, and reaches the driver as
// text. So when a result has a text column, the catalog is asked which columns
// of the tables that the query names have that check.

// mariaJSONColumns records which of a statement's columns are JSON.
type mariaJSONColumns struct {
	names   []string
	isJSON  []bool
	expires time.Time // a migration may add or drop the check
}

// markJSONColumns turns text columns into JSON ones. It reports false if the catalog must be asked first.
func markJSONColumns(s *statement, names []string, types []mysqlType) bool {
	if !slices.Contains(types, mysqlText) {
		return true
	}
	known := s.jsonColumns.Load()
	if known == nil || !slices.Equal(known.names, names) || time.Now().After(known.expires) {
		return false
	}
	for i, isJSON := range known.isJSON {
		if isJSON && types[i] == mysqlText {
			types[i] = mysqlJSON
		}
	}
	return true
}

var (
	sqlName   = regexp.MustCompile("`[^`]+`|[\\pL_][\\pL\\d_$]*")
	jsonCheck = regexp.MustCompile("(?i)CHECK \\(json_valid\\([`\"]([^`\"]+)[`\"]\\)\\)")
	sqlAlias  = regexp.MustCompile("(?i)([\\pL\\d_$]+)`?\\s+AS\\s+[`\"']?([\\pL\\d_$]+)")
)

func (c *mysqlConn) learnJSONColumns(ctx context.Context, s *statement, names []string) error {
	checked, err := c.jsonChecks(ctx, s.sql)
	if err != nil {
		return err
	}
	sources := map[string]string{}
	for _, alias := range sqlAlias.FindAllStringSubmatch(s.sql, -1) {
		sources[alias[2]] = alias[1]
	}
	known := &mariaJSONColumns{names: names, expires: time.Now().Add(time.Minute)}
	for _, name := range names {
		if source, ok := sources[name]; ok {
			name = source
		}
		known.isJSON = append(known.isJSON, checked[strings.ToLower(name)])
	}
	s.jsonColumns.Store(known)
	return nil
}

// jsonChecks returns the JSON columns, in lower case, of the tables that sql
// names. It reads their definitions because information_schema hides checks
// from a user who may only SELECT.
func (c *mysqlConn) jsonChecks(ctx context.Context, sql string) (map[string]bool, error) {
	words := []arg{{}}
	for _, word := range sqlName.FindAllString(sql, -1) {
		words = append(words, arg{text: strings.Trim(word, "`")})
	}
	list := "?" + strings.Repeat(", ?", len(words)-1)
	tables, err := c.queryRows(ctx, "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES"+
		" WHERE TABLE_SCHEMA IN (DATABASE(), "+list+") AND TABLE_NAME IN ("+list+")", slices.Repeat(words, 2))
	if err != nil {
		return nil, err
	}
	checked := map[string]bool{}
	for _, table := range tables {
		definition, err := c.queryRows(ctx, "SHOW CREATE TABLE "+quoteMySQL(string(table[0].text))+"."+quoteMySQL(string(table[1].text)), nil)
		if serverErr, ok := errors.AsType[*mysql.MySQLError](err); ok && serverErr.Number == mysqlNoPrivilege {
			continue // a view, or a grant of single columns
		}
		if err != nil {
			return nil, err
		}
		for _, check := range jsonCheck.FindAllSubmatch(definition[0][1].text, -1) {
			checked[strings.ToLower(string(check[1]))] = true
		}
	}
	return checked, nil
}

// A heldResult is a sink that keeps a result, to free the connection for another statement.
type heldResult struct {
	names, types []string
	rows         [][]cell
	size         int
}

func (h *heldResult) columns(names []string) error {
	h.names = names
	return nil
}

func (h *heldResult) row(cells []cell) error {
	for _, c := range cells {
		h.size += len(c.text) + 8
	}
	if h.size > maxResult {
		return errTooLarge
	}
	h.rows = append(h.rows, cloneCells(cells))
	return nil
}

// replay passes the result on, with the JSON columns among types marked as such.
func (h *heldResult) replay(out sink, types []mysqlType) error {
	if err := out.columns(h.names); err != nil {
		return err
	}
	for _, cells := range h.rows {
		for i := range cells {
			if types[i] == mysqlJSON && cells[i].kind == kindText {
				cells[i].kind = kindJSON
			}
		}
		if err := out.row(cells); err != nil {
			return err
		}
	}
	return nil
}
