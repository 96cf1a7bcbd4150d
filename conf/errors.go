package conf

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Errorf reports a fault in the field at path, such as "loaders.product.key" or
// "spread_ttl[0].keys". The line is the field's, or that of the nearest parent
// that the file has. A field that a flag replaced is reported as that flag.
func (c *Config) Errorf(path, format string, args ...any) error {
	return c.errorAt(c.lineOf(path), path, fmt.Errorf(format, args...))
}

func (c *Config) errorAt(line int, path string, err error) error {
	if flag, ok := c.flags[path]; ok {
		return fmt.Errorf("%s: %w", flag, err)
	}
	if path != "" {
		err = fmt.Errorf("%s: %w", path, err)
	}
	switch {
	case c.file == "":
		return err
	case line == 0:
		return fmt.Errorf("%s: %w", c.file, err)
	}
	return fmt.Errorf("%s:%d: %w", c.file, line, err)
}

func (c *Config) lineOf(path string) int {
	for path != "" && !c.has(path) {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return c.lines[path]
}

// has reports whether the file gives the field at path.
func (c *Config) has(path string) bool { return c.lines[path] != 0 }

// faults gathers errors, so that one run shows a file's faults together.
//
// A message never quotes a text value: a URL with a password in it is easily
// put in the wrong field.
type faults struct {
	cfg    *Config
	errors []error
}

const maxFaults = 10

func (f *faults) add(path, format string, args ...any) {
	f.addAt(f.cfg.lineOf(path), path, format, args...)
}

func (f *faults) addAt(line int, path, format string, args ...any) {
	if len(f.errors) < maxFaults {
		f.errors = append(f.errors, f.cfg.errorAt(line, path, fmt.Errorf(format, args...)))
	}
}

// require adds a fault unless ok.
func (f *faults) require(ok bool, path, message string) {
	if !ok {
		f.add(path, "%s", message)
	}
}

func (f *faults) err() error { return errors.Join(f.errors...) }

// suggest names the choice that word is a slip for, or else all of them.
func suggest(word string, choices []string) string {
	word = strings.ToLower(word)
	best, least := "", max(2, len(word)/3)+1
	for _, choice := range choices {
		if d := levenshtein.ComputeDistance(word, choice); d < least && d < len(choice) {
			best, least = choice, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "want one of " + strings.Join(choices, ", ")
}
