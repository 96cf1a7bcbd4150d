package loader

import (
	"bytes"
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
	// NoRows says that Value is the format rows' empty array.
	NoRows bool
	Value  []byte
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

// A formatter is a loader's format, and the columns that its query last returned.
type formatter struct {
	format  conf.Format
	expires string
	latest  atomic.Pointer[layout]
}

// A rowBuilder is the sink that makes one key's Row.
type rowBuilder struct {
	formatter  *formatter
	layout     *layout
	rows       int
	closed     bool        // the array of rows has its bracket
	collection *collection // nil until it has an element
	cells      []cell      // a row without its extra column
	ends       time.Time
	result     Row
}

func (b *rowBuilder) columns(names []string) (err error) {
	b.layout = b.formatter.latest.Load()
	if b.layout == nil || !slices.Equal(b.layout.names, names) {
		b.layout, err = newLayout(b.formatter.format, b.formatter.expires, names)
		b.formatter.latest.Store(b.layout)
	}
	return err
}

func (b *rowBuilder) row(cells []cell) (err error) {
	var end time.Time
	if at := b.layout.expires; at >= 0 {
		if end, err = parseEnd(cells[at]); err != nil || !end.IsZero() && !end.After(time.Now()) {
			return err
		}
		if b.layout.extra {
			b.cells = append(append(b.cells[:0], cells[:at]...), cells[at+1:]...)
			cells = b.cells
		}
	}
	switch {
	case !b.formatter.format.Collection():
		err = b.addRow(cells)
	case slices.ContainsFunc(cells, func(c cell) bool { return c.kind == kindNull }):
		return nil
	default:
		err = b.addElement(cells)
	}
	if !end.IsZero() && (b.ends.IsZero() || end.Before(b.ends)) {
		b.ends = end
	}
	return err
}

func (b *rowBuilder) addElement(cells []cell) error {
	if b.collection == nil {
		b.collection = newCollection(b.formatter.format)
	}
	err := b.collection.add(cells)
	if err != nil {
		b.collection = nil // nobody will read it
	}
	return err
}

func (b *rowBuilder) addRow(cells []cell) error {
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
	case b.collection != nil:
		b.result, b.collection = Row{Found: true, Fields: b.collection.fields()}, nil
	case b.formatter.format != conf.FormatRows:
	case b.rows == 0:
		return Row{Found: true, NoRows: true, Value: []byte("[]")}
	case !b.closed:
		b.result.Value, b.closed = append(b.result.Value, ']'), true
	}
	if b.result.Found {
		b.result.Ends = b.ends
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
