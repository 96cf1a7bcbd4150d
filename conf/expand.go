package conf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var (
	// $$ is matched only to be stepped over, so that Postgres's $${a,b}$$ stays as it is.
	reference = regexp.MustCompile(`\$\$|\$\{[A-Za-z_][^}]*\}?`)
	variable  = regexp.MustCompile(`^\w+$`)
)

// expand replaces each ${VARIABLE} and ${file:PATH}. What they give is not expanded again.
func (c *Config) expand(text string) (string, error) {
	var firstErr error
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		if ref == "$$" {
			return ref
		}
		value, err := c.lookup(ref)
		firstErr = cmp.Or(firstErr, err)
		return value
	})
	return text, firstErr
}

func (c *Config) lookup(ref string) (string, error) {
	name, closed := strings.CutSuffix(ref[len("${"):], "}")
	if path, isFile := strings.CutPrefix(name, "file:"); isFile && closed && path != "" {
		content, err := os.ReadFile(c.resolve(path))
		return strings.TrimRight(string(content), "\r\n"), err
	}
	if !closed || !variable.MatchString(name) {
		return "", errors.New("has a ${ that is neither ${VARIABLE} nor ${file:PATH}")
	}
	value, set := os.LookupEnv(name)
	if !set {
		return "", fmt.Errorf("the environment variable %s is not set", name)
	}
	return value, nil
}
