package upstream

import (
	_ "embed" // for the list
	"encoding/json"
	"strings"
	"sync"
)

// standardJSON is a list of Spec, which TestStandardCommandsAreAsRedisDescribesThem checks, and rewrites with -standard-from.
//
//go:embed standard.json
var standardJSON []byte

// Standard describes the commands of Redis and Valkey. It is for what the upstream
// has not said: before it is reached, with none, or where its COMMAND says little.
var Standard = sync.OnceValue(func() *Catalog {
	var specs []*Spec
	if err := json.Unmarshal(standardJSON, &specs); err != nil {
		panic(err)
	}
	c := &Catalog{commands: make(map[string]*Spec)}
	for _, spec := range specs { // a container comes before its subcommands
		name, sub, isSub := strings.Cut(spec.Name, "|")
		switch container := c.commands[name]; {
		case !isSub:
			c.commands[name] = spec
		case container.Subcommands == nil:
			container.Subcommands = map[string]*Spec{sub: spec}
		default:
			container.Subcommands[sub] = spec
		}
	}
	return c
})

// WithSubcommands lists the commands and their subcommands, in no order.
func (c *Catalog) WithSubcommands() (specs []*Spec) {
	for _, spec := range c.commands {
		specs = append(specs, spec)
		for _, sub := range spec.Subcommands {
			specs = append(specs, sub)
		}
	}
	return specs
}
