package upstream

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"tiercache/internal/acl"
	"tiercache/internal/resp"
)

// Catalog is Redis's own account of its commands, modules' included.
type Catalog struct {
	commands map[string]*Spec
	renamed  sync.Map // the names from rename-command that have been used, and their *Spec
}

// Lookup finds a command by its name in lower case, or a subcommand by one like "object|encoding".
func (c *Catalog) Lookup(name string) *Spec {
	name, sub, isSub := strings.Cut(name, "|")
	if spec := c.commands[name]; spec == nil || !isSub {
		return spec
	}
	return c.commands[name].Subcommands[sub]
}

// All is the commands by name, which nobody may change.
func (c *Catalog) All() map[string]*Spec { return c.commands }

// Empty reports that Redis would not list its commands.
func (c *Catalog) Empty() bool { return len(c.commands) == 0 }

// longestName is ample for the random names that operators give to dangerous commands.
const longestName = 256

// Renamed finds the command that rename-command has given this name, or nil. COMMAND lists
// only the original names, so it may wait for Redis. The Spec has the original name too.
func (r *Redis) Renamed(catalog *Catalog, name []byte) *Spec {
	if len(name) > longestName {
		return nil
	}
	alias := strings.ToLower(string(name))
	if spec, ok := catalog.renamed.Load(alias); ok {
		return spec.(*Spec)
	}
	reply, _ := begin(r.AnyMaster().Link(0), Call{Wire: resp.AppendCommand(nil, "COMMAND", "INFO", alias), Count: 1}, giveUp).result()
	for _, spec := range parseSpecs(reply) {
		if !strings.Contains(spec.Name, "|") { // COMMAND INFO takes those, and nothing else does
			catalog.renamed.Store(alias, spec)
			return spec
		}
	}
	return nil
}

func parseCatalog(reply resp.Value) *Catalog { return &Catalog{commands: parseSpecs(reply)} }

// The lengths of a command's entry: Kvrocks's, and Redis's since version 7.
const shortestEntry, fullEntry = 6, 10

func parseSpecs(list resp.Value) map[string]*Spec {
	specs := make(map[string]*Spec)
	for _, command := range list.Elements() {
		fields, parse := command.Elements(), parseShortEntry
		if len(fields) < shortestEntry {
			continue
		}
		if len(fields) >= fullEntry && (number(fields[3]) == 0 || len(fields[8].Elements()) > 0) { // or it has keys, and does not specify them
			parse = parseFullEntry
		}
		spec := parse(fields)
		specs[spec.Name[strings.IndexByte(spec.Name, '|')+1:]] = spec
	}
	return specs
}

// parseHead reads what entries of every length have, and returns their flags too.
func parseHead(fields []resp.Value) (*Spec, []string) {
	flags := words(fields[2])
	has := func(flag string) bool { return slices.Contains(flags, flag) }
	spec := &Spec{
		Name: strings.ToLower(fields[0].String()), Arity: number(fields[1]),
		ReadOnly: has("readonly"), Write: has("write"), Blocking: has("blocking"), NoMulti: has("no_multi"), Foreign: has("module"),
	}
	if len(fields) > shortestEntry {
		spec.Categories = words(fields[6])
	}
	return spec, flags
}

func words(list resp.Value) (all []string) {
	for _, word := range list.Elements() {
		all = append(all, strings.ToLower(strings.TrimPrefix(word.String(), "@")))
	}
	return all
}

func parseFullEntry(fields []resp.Value) *Spec {
	spec, _ := parseHead(fields)
	for _, keys := range fields[8].Elements() {
		if parsed, ok := parseKeySpec(keys); ok {
			spec.Keys = append(spec.Keys, parsed)
		}
	}
	if len(fields[9].Elements()) > 0 {
		spec.Subcommands = parseSpecs(fields[9])
	}
	return spec
}

// parseShortEntry goes by what Redis's command of that name is, since a first
// key, a last and a step cannot say where the keys of ZUNIONSTORE or XREAD are.
func parseShortEntry(fields []resp.Value) *Spec {
	spec, flags := parseHead(fields)
	if standard := Standard().Lookup(spec.Name); standard != nil {
		known := *standard
		if known.Arity = spec.Arity; known.Subcommands != nil {
			known.Unlisted, spec.Foreign = spec, true
		}
		return &known
	}
	spec.Foreign = true
	if first, last := number(fields[3]), number(fields[4]); first > 0 && !slices.Contains(flags, "movablekeys") {
		if last > 0 {
			last -= first
		}
		spec.Keys = []KeySpec{{Index: first, Last: last, Step: cmp.Or(number(fields[5]), 1), Needs: acl.Read | acl.Write}}
	}
	return spec
}

func number(v resp.Value) int {
	n, _ := v.Int()
	return int(n)
}

func parseKeySpec(v resp.Value) (spec KeySpec, ok bool) {
	begin, find := v.Field("begin_search"), v.Field("find_keys")
	switch fields := begin.Field("spec"); begin.Field("type").String() {
	case "index":
		spec.Index = number(fields.Field("index"))
	case "keyword":
		spec.Keyword, spec.Index = fields.Field("keyword").String(), number(fields.Field("startfrom"))
	default:
		return spec, false
	}
	for _, flag := range words(v.Field("flags")) {
		switch flag {
		case "access":
			spec.Needs |= acl.Read
		case "update", "insert", "delete":
			spec.Needs |= acl.Write
		case "not_key":
			spec.NotKeys = true
		}
	}
	fields := find.Field("spec")
	spec.Step = number(fields.Field("keystep"))
	switch find.Field("type").String() {
	case "range":
		spec.Last, spec.Limit = number(fields.Field("lastkey")), number(fields.Field("limit"))
	case "keynum":
		spec.Counted, spec.CountAt, spec.First = true, number(fields.Field("keynumidx")), number(fields.Field("firstkey"))
	default:
		return spec, false
	}
	return spec, true
}
