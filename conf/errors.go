package conf

import "fmt"

// Errorf reports a fault in the field at path, such as "loaders.product.key", with its line.
func (c *Config) Errorf(path, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s: %w", c.file, c.lines[path], path, fmt.Errorf(format, args...))
}
