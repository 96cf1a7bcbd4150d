package loader

import (
	"fmt"
	"slices"

	"tiercache/conf"
)

// A layout is a list of columns that suits a format.
type layout struct {
	names  []string
	fields [][]byte // the names as bytes for a hash, or else as `"name":`
	size   int      // of fields, with room for punctuation
	// expires is the position of that column, or -1. If it is extra, it is no part of the value.
	expires int
	extra   bool
}

// valueColumns is how many columns a format takes, or 0 for any number, each under its name.
func valueColumns(format conf.Format) int {
	switch format {
	case conf.FormatValue, conf.FormatSet, conf.FormatList:
		return 1
	case conf.FormatZSet, conf.FormatMap:
		return 2
	default:
		return 0
	}
}

func newLayout(format conf.Format, expires string, names []string) (*layout, error) {
	if len(names) == 0 {
		return nil, errNoColumns
	}
	l := &layout{names: names, size: 2, expires: -1}
	if expires != "" {
		if l.expires = slices.Index(names, expires); l.expires < 0 {
			return nil, fmt.Errorf("%w: %q is not among %q", errNoExpires, expires, names)
		}
		l.extra = valueColumns(format) > 0
	}
	for i, name := range names {
		// A collection shows no names.
		if slices.Contains(names[:i], name) && (valueColumns(format) == 0 || name == expires) {
			return nil, fmt.Errorf("%w: %s", errDuplicateColumn, name)
		}
		field := []byte(name)
		if format != conf.FormatHash {
			field = append(appendJSONString(nil, field), ':')
		}
		l.fields = append(l.fields, field)
		l.size += len(field) + len(`"",`)
	}
	if err := l.count(format); err != nil {
		return nil, err
	}
	return l, nil
}

// count compares the number of the value's columns with the format's.
func (l *layout) count(format conf.Format) error {
	have, besides := len(l.names), ""
	if l.extra {
		have, besides = have-1, " besides "+l.names[l.expires]
	}
	switch want := valueColumns(format); {
	case want == 0, want == have:
		return nil
	case format == conf.FormatValue && !l.extra:
		return errManyColumns
	default:
		return fmt.Errorf("%w: format %s takes %s%s, and it returned %q", errColumnCount, format, wantedColumns(format), besides, l.names)
	}
}

func wantedColumns(format conf.Format) string {
	switch format {
	case conf.FormatZSet:
		return "two columns (member, score)"
	case conf.FormatMap:
		return "two columns (field, value)"
	default:
		return "one column"
	}
}
