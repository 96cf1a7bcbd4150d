package conf

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decoder fills a Config from the parsed YAML. It walks the tree itself because
// the library's decoding knows no field paths and quotes values in its errors.
type decoder struct{ *faults }

func (d decoder) decode(node *yaml.Node, into reflect.Value, path string) {
	node = unalias(node)
	if node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		d.add(path, "begins with !, which YAML takes for a tag; put the value in quotes")
		return
	}
	if isNull(node) {
		d.require(mayBeEmpty(into.Type()), path, `has no value; give it one or remove it (the text null needs quotes)`)
		return
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	switch {
	case isScalar(into.Type()):
		d.scalar(node, into, path)
	case into.Kind() == reflect.Slice:
		d.list(node, into, path)
	case node.Kind != yaml.MappingNode:
		d.addAt(node.Line, path, "want fields of the form `name: value`, got %s", describe(node))
	case into.Kind() == reflect.Map:
		d.namedItems(node, into, path)
	default:
		d.section(node, into, path)
	}
}

// mayBeEmpty is true of what means the same empty as left out. An empty
// `password:` or `tls:` is more likely a slip, and an unsafe one.
func mayBeEmpty(t reflect.Type) bool {
	return t.Kind() != reflect.Pointer && !isScalar(t) && t != reflect.TypeFor[Secrets]()
}

func (d decoder) scalar(node *yaml.Node, into reflect.Value, path string) {
	if node.Kind != yaml.ScalarNode {
		d.add(path, "want a single value, got %s; text that begins with { or [ needs quotes", describe(node))
		return
	}
	text, err := d.cfg.expand(node.Value)
	if err != nil {
		d.add(path, "%w", err)
	} else if into.Kind() == reflect.String {
		into.SetString(text)
	} else if err := parseScalar(strings.TrimSpace(text), into.Addr().Interface()); err != nil {
		d.add(path, "%w, got %q", err, node.Value) // as written: a variable's content stays out
	}
}

// list takes a single value for a list of one.
func (d decoder) list(node *yaml.Node, into reflect.Value, path string) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	into.Grow(len(items))
	into.SetLen(len(items))
	for i, item := range items {
		at := path
		if node.Kind == yaml.SequenceNode {
			at = index(path, i)
			d.cfg.lines[at] = item.Line
		}
		d.decode(item, into.Index(i), at)
	}
}

func (d decoder) namedItems(node *yaml.Node, into reflect.Value, path string) {
	into.Set(reflect.MakeMap(into.Type()))
	for _, e := range d.entries(node, path) {
		at, item := join(path, e.name), reflect.New(into.Type().Elem()).Elem()
		d.cfg.lines[at] = e.line
		d.decode(e.value, item, at)
		into.SetMapIndex(reflect.ValueOf(e.name), item)
	}
}

func (d decoder) section(node *yaml.Node, into reflect.Value, path string) {
	if section, ok := into.Addr().Interface().(defaulter); ok {
		section.setDefaults()
	}
	names, fields := fieldsOf(into)
	for _, e := range d.entries(node, path) {
		i := slices.Index(names, e.name)
		if i >= 0 {
			d.cfg.lines[join(path, e.name)] = e.line
			d.decode(e.value, fields[i], join(path, e.name))
		} else if end := strings.IndexAny(e.name, ":="); end >= 0 { // the rest is a value, perhaps a secret
			d.addAt(e.line, join(path, e.name[:end]), "want a colon and a space after the field's name")
		} else {
			d.addAt(e.line, join(path, e.name), "unknown field; %s", suggest(e.name, names))
		}
	}
}

type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// entries lists a mapping's own fields, then those that it takes from others through <<.
func (d decoder) entries(node *yaml.Node, path string) []entry {
	var entries []entry
	given := map[string]bool{}
	visited := map[*yaml.Node]bool{}
	var visit func(*yaml.Node)
	visit = func(mapping *yaml.Node) {
		if mapping = unalias(mapping); visited[mapping] {
			return
		}
		visited[mapping] = true
		if mapping.Kind != yaml.MappingNode {
			d.addAt(mapping.Line, path, "<< wants fields, got %s", describe(mapping))
			return
		}
		var merged []*yaml.Node
		own := map[string]int{}
		for pair := range slices.Chunk(mapping.Content, 2) {
			key, value := pair[0], pair[1]
			switch {
			case key.Kind != yaml.ScalarNode:
				d.addAt(key.Line, path, "want a field's name, got %s", describe(key))
			case own[key.Value] != 0:
				d.addAt(key.Line, join(path, key.Value), "given twice; first on line %d", own[key.Value])
			case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
				merged = value.Content
			case key.Tag == "!!merge":
				merged = pair[1:]
			case !given[key.Value]:
				given[key.Value] = true
				entries = append(entries, entry{key.Value, key.Line, value})
			}
			own[key.Value] = key.Line
		}
		for _, other := range merged {
			visit(other)
		}
	}
	visit(node)
	return entries
}

// fieldsOf lists the fields of a section that the file can set, with their names there.
func fieldsOf(section reflect.Value) (names []string, fields []reflect.Value) {
	for field, value := range section.Fields() {
		if name := field.Tag.Get("yaml"); name != "" && name != "-" {
			names, fields = append(names, name), append(fields, value)
		}
	}
	return names, fields
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "fields"
	case yaml.SequenceNode:
		return "a list"
	}
	return "a single value"
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }
