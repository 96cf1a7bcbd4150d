package conf

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// leaves maps the path of every field, as the manual spells it, to its default.
func leaves(v reflect.Value, path string, into map[string]reflect.Value) {
	switch t := v.Type(); {
	case t.Kind() == reflect.Pointer && !isScalar(t.Elem()):
		leaves(reflect.New(t.Elem()).Elem(), path, into)
	case t.Kind() == reflect.Map:
		leaves(reflect.New(t.Elem()).Elem(), path+".NAME", into)
	case t.Kind() == reflect.Slice && !isScalar(t.Elem()):
		leaves(reflect.New(t.Elem()).Elem(), path+"[]", into)
	case t.Kind() == reflect.Struct && !isScalar(t):
		if section, ok := v.Addr().Interface().(defaulter); ok {
			section.setDefaults()
		}
		names, fields := fieldsOf(v)
		for i, name := range names {
			leaves(fields[i], join(path, name), into)
		}
	default:
		into[path] = v
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManualListsEveryFieldWithItsDefault(t *testing.T) {
	fields := map[string]reflect.Value{}
	leaves(reflect.ValueOf(new(Config)), "", fields)

	manual := read(t, "../docs/configuration.md")
	general, loaders, _ := strings.Cut(manual, "\n## Loaders")
	loaders, computed, _ := strings.Cut(loaders, "\n## Computed keys")
	row := regexp.MustCompile("(?m)^\\| `(.+?)` \\| (.+?) \\|( yes)? \\|")
	for prefix, text := range map[string]string{"": general, "loaders.NAME.": loaders, "computed.NAME.": computed} {
		for _, cells := range row.FindAllStringSubmatch(text, -1) {
			path := prefix + cells[1]
			field, exists := fields[path]
			if !exists {
				t.Errorf("%s is not a field, or is listed twice", path)
				continue
			}
			delete(fields, path)

			documented := reflect.New(field.Type()).Elem()
			if literal, given := strings.CutPrefix(strings.TrimSuffix(cells[2], "`"), "`"); given && field.Kind() == reflect.String {
				documented.SetString(literal)
			} else if given {
				if err := parseScalar(literal, documented.Addr().Interface()); err != nil {
					t.Errorf("%s: %v", path, err)
				}
			}
			if !reflect.DeepEqual(documented.Interface(), field.Interface()) {
				t.Errorf("%s: the manual's default is %s, the code's %v", path, cells[2], field)
			}
			reloads := slices.ContainsFunc(reloadable, func(r string) bool {
				return strings.HasPrefix(strings.ReplaceAll(path, "[]", "")+".", r+".")
			})
			if reloads != (cells[3] != "") {
				t.Errorf("%s: reloadable is %v, against the manual", path, reloads)
			}
		}
	}
	for path := range fields {
		t.Errorf("%s is not in the manual", path)
	}
}

func TestManualsSampleAndItsErrorAreReal(t *testing.T) {
	t.Setenv("SHOP_URL", "postgres://app@db/shop")
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/configuration.md"), -1)
	parse(t, blocks[0][1])
	_, err := Parse("tiercache.yaml", []byte(strings.Replace(blocks[0][1], "query", "qeury", 1)), Overrides{})
	if err == nil || err.Error()+"\n" != blocks[1][1] {
		t.Errorf("got %v, the manual shows %s", err, blocks[1][1])
	}
}

func TestExampleParsesAsItIsAndUncommented(t *testing.T) {
	t.Setenv("SHOP_URL", "postgres://app@db/shop")
	if _, err := Load("tiercache.example.yaml", Overrides{}); err != nil {
		t.Fatal(err)
	}

	t.Setenv("TIERCACHE_PASSWORD", "p")
	t.Setenv("REPORTS_PASSWORD", "r")
	t.Setenv("TIERCACHE_SECRET", "s")
	t.Setenv("POD_IP", "127.0.0.1")
	_, body, _ := strings.Cut(read(t, "tiercache.example.yaml"), "\n\n")
	body = regexp.MustCompile(`(?m)^( {0,4})# `).ReplaceAllString(body, "$1")
	c, err := Parse(filepath.Join(filepath.Dir(testbed.NewCerts(t).Cert), "t.yaml"), []byte(body), Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	if c.TLS == nil || c.Cluster == nil || c.Loaders["product"].Bloom == nil || c.Computed["pages"] == nil {
		t.Errorf("the commented fields were not read: %+v", c)
	}
}
