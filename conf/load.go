package conf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Overrides are command-line flags, which win over the file. Empty means not given.
type Overrides struct{ Listen, Upstream, Admin string }

// Load reads the file at path. With no path, it gives the defaults and the overrides alone.
func Load(path string, over Overrides) (*Config, error) {
	if path == "" {
		return Parse("", nil, over)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	return Parse(path, text, over)
}

// Parse is [Load] for text already read. Errors cite name, and relative paths
// start from its directory. The error has one line for each fault.
func Parse(name string, text []byte, over Overrides) (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	c := &Config{file: name, text: text, over: over, dir: dir, lines: map[string]int{}, flags: map[string]string{}}
	c.setDefaults()
	root, err := c.document(text)
	if err != nil {
		return nil, err
	}
	f := &faults{cfg: c}
	decoder{f}.decode(root, reflect.ValueOf(c).Elem(), "")
	if err := f.err(); err != nil {
		return nil, err
	}
	c.override(over)
	c.complete(f)
	if err := f.err(); err != nil {
		return nil, err
	}
	return c, nil
}

// Reread parses the same text again, so only what its ${file:} references give can differ.
// It is for a login that was refused: a sidecar may have written a new password since.
func (c *Config) Reread() (*Config, error) { return Parse(c.file, c.text, c.over) }

// document parses the file's one YAML document.
func (c *Config) document(text []byte) (*yaml.Node, error) {
	root := &yaml.Node{Kind: yaml.MappingNode}
	for parser := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		switch err := parser.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, c.syntaxError(err)
		case isNull(doc.Content[0]):
		case root.Line != 0:
			return nil, c.errorAt(doc.Line, "", errors.New("a second YAML document begins; remove the ---"))
		default:
			root = doc.Content[0]
		}
	}
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

func (c *Config) syntaxError(err error) error {
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if the parser gives none
	message := parts[2]
	switch {
	case strings.HasPrefix(message, "unknown anchor"): // it would quote what may be a password
		message = "a value begins with * but names no anchor; put it in quotes"
	case strings.Contains(message, "expected ','"):
		message += ` (inside [] or {}, write "${VARIABLE}" in quotes)`
	case strings.Contains(message, "cannot start any token"):
		message += " (indent with spaces, not tabs, and quote a value that begins with @, % or `)"
	case strings.Contains(message, "mapping values are not allowed"):
		message += ` (here or just above: check the indentation and the plain space after each colon, and quote a value that holds ": ")`
	}
	return c.errorAt(line, "", fmt.Errorf("not valid YAML: %s", message))
}

func (c *Config) override(over Overrides) {
	if over.Listen != "" {
		c.Listen, c.flags["listen"] = over.Listen, "--listen"
	}
	if over.Admin != "" {
		c.Admin, c.flags["admin"] = over.Admin, "--admin"
	}
	if over.Upstream != "" {
		if c.Upstream == nil {
			c.Upstream = new(Upstream)
			c.Upstream.setDefaults()
		}
		c.Upstream.URL, c.Upstream.Sentinel, c.Upstream.Cluster = Secret(over.Upstream), nil, nil
		c.flags["upstream.url"] = "--upstream"
	}
}

// resolve makes a path from the file absolute.
func (c *Config) resolve(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.dir, path)
}
