package loader

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"tiercache/conf"
)

// maxResult bounds one key's value, so that a query with a missing WHERE
// cannot exhaust the node's memory.
const maxResult = 32 << 20

// Row is what a key loaded. Its bytes may be shared between callers, and must not be changed.
type Row struct {
	// Found is false for "no such row", and for a collection with no elements.
	Found bool
	Value []byte
	// Fields takes the place of Value in these formats:
	//   - hash and map: name, value, name, value..., with no name twice.
	//   - set: the members, each once, in the order first seen.
	//   - list: the items, in the rows' order.
	//   - zset: member, score, member, score..., with no member twice, in Redis's order.
	//     A score is the shortest text that reads back the same, "inf" or "-inf".
	Fields [][]byte
	// Ends is the earliest time in the column that `expires` names, or zero for no end.
	Ends time.Time
}

// A layout is a list of columns that suits a format.
type layout struct {
	names  []string
	fields [][]byte // the names as bytes for a hash, or else as `"name":`
	size   int      // of fields, with room for punctuation
}

func newLayout(format conf.Format, names []string) (*layout, error) {
	switch {
	case len(names) == 0:
		return nil, errNoColumns
	case len(names) > 1 && format == conf.FormatValue:
		return nil, errManyColumns
	}
	l := &layout{names: names, size: 2}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("%w: %s", errDuplicateColumn, name)
		}
		field := []byte(name)
		if format != conf.FormatHash {
			field = append(appendJSONString(nil, field), ':')
		}
		l.fields = append(l.fields, field)
		l.size += len(field) + len(`"",`)
	}
	return l, nil
}

// A formatter is a loader's format, and the columns that its query last returned.
type formatter struct {
	format conf.Format
	latest atomic.Pointer[layout]
}

// A rowBuilder is the sink that makes one key's Row.
type rowBuilder struct {
	formatter *formatter
	layout    *layout
	rows      int
	closed    bool // the array of rows has its bracket
	result    Row
}

func (b *rowBuilder) columns(names []string) (err error) {
	b.layout = b.formatter.latest.Load()
	if b.layout == nil || !slices.Equal(b.layout.names, names) {
		b.layout, err = newLayout(b.formatter.format, names)
		b.formatter.latest.Store(b.layout)
	}
	return err
}

func (b *rowBuilder) row(cells []cell) error {
	format := b.formatter.format
	if b.rows++; b.rows > 1 && format != conf.FormatRows {
		return errManyRows
	}
	size := b.layout.size
	for _, c := range cells {
		size += len(c.text)
	}
	if len(b.result.Value)+size > maxResult {
		return errTooLarge
	}
	switch format {
	case conf.FormatValue:
		if cells[0].kind != kindNull {
			b.result = Row{Found: true, Value: append([]byte{}, cells[0].text...)}
		}
	case conf.FormatHash:
		b.addFields(cells, size)
	case conf.FormatRows:
		separator := byte(',')
		if b.rows == 1 {
			separator = '['
		}
		b.result.Value = append(b.result.Value, separator)
		fallthrough
	case conf.FormatJSON:
		b.addObject(cells, size)
	}
	if len(b.result.Value) > maxResult { // escaping made it so
		return errTooLarge
	}
	return nil
}

func (b *rowBuilder) addObject(cells []cell, size int) {
	value := slices.Grow(b.result.Value, size)
	separator := byte('{')
	for i, c := range cells {
		value = c.appendJSON(append(append(value, separator), b.layout.fields[i]...))
		separator = ','
	}
	b.result = Row{Found: true, Value: append(value, '}')}
}

// addFields leaves NULLs out. Redis has no empty hash, so a row of them is no row.
func (b *rowBuilder) addFields(cells []cell, size int) {
	texts := make(scratch, 0, size)
	for i, c := range cells {
		if c.kind == kindNull {
			continue
		}
		if !b.result.Found {
			b.result = Row{Found: true, Fields: make([][]byte, 0, 2*len(cells))}
		}
		value := texts.keep(c.kind, append(texts, c.text...)).text
		b.result.Fields = append(b.result.Fields, b.layout.fields[i], slices.Clip(value))
	}
}

// finish returns the Row for the rows that were added, which may be none.
func (b *rowBuilder) finish() Row {
	switch {
	case b.formatter.format != conf.FormatRows:
		return b.result
	case b.rows == 0:
		return Row{Found: true, Value: []byte("[]")}
	case !b.closed:
		b.result.Value, b.closed = append(b.result.Value, ']'), true
	}
	return b.result
}

// cloneCells copies a row out of the connection's buffers.
func cloneCells(cells []cell) []cell {
	cells = slices.Clone(cells)
	for i := range cells {
		cells[i].text = bytes.Clone(cells[i].text)
	}
	return cells
}
