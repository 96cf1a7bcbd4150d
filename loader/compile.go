package loader

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/conf"
)

// reserved matches the keys that a node keeps in Redis for itself.
var reserved = &pattern{prefix: "tiercache:", params: []param{{typ: typeText}}}

// guardedSettings are those that the timeout, the formats and read-only rely on.
var guardedSettings = []string{
	"statement_timeout", "transaction_read_only", "timezone", "datestyle",
	"client_encoding", "standard_conforming_strings", "bytea_output", "extra_float_digits",
}

// A compiler checks one loader's configuration as it builds the Loader.
type compiler struct {
	*Loader
	cfg    *conf.Config
	engine conf.Engine // that runs the query; empty for a computed pattern
}

// compile completes a Loader that has only its name, its configuration and its database.
func (l *Loader) compile(cfg *conf.Config, log *slog.Logger) error {
	l.log = log.With("loader", l.Name)
	l.formatter.format, l.formatter.expires = l.Conf.Format, l.Conf.Expires
	l.backlog = backlog{loader: l, size: 1}
	l.warnings.Interval = 10 * time.Second
	c := compiler{Loader: l, cfg: cfg}
	if l.Computed == nil {
		c.engine = l.Database.Conf.Engine
	}
	for _, step := range []func() error{c.key, c.params, c.reach, c.mainQuery, c.settings, c.batchQuery, c.scans, c.watches, c.spelling, c.fingerprint} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c compiler) errorf(field, format string, args ...any) error {
	return c.cfg.Errorf(c.Path(field), format, args...)
}

func (c compiler) unknownParam(field, name string) error {
	return c.errorf(field, "the key %s has no parameter %q", c.Conf.Key, name)
}

func (c compiler) key() (err error) {
	if c.pattern, err = parsePattern(c.Conf.Key); err != nil {
		return c.errorf("key", "%w", err)
	}
	return nil
}

func (c compiler) params() error {
	for _, name := range slices.Sorted(maps.Keys(c.Conf.Params)) {
		limits, field := c.Conf.Params[name], "params."+name
		i := c.pattern.index(name)
		if i < 0 {
			return c.unknownParam(field, name)
		}
		q := &c.pattern.params[i]
		if (limits.Min != nil || limits.Max != nil) && q.typ != typeInt {
			return c.errorf(field, "min and max are for int parameters, and this one is %s", q.typ)
		}
		if limits.Min != nil {
			q.min = *limits.Min
		}
		if limits.Max != nil {
			q.max = *limits.Max
		}
		q.maxLen = limits.MaxLen
		if limits.Regex == "" {
			continue
		}
		// It is compiled alone first, so that "a)|(b" cannot escape the anchors.
		_, err := regexp.Compile(limits.Regex)
		if err == nil {
			q.regex, err = regexp.Compile(`^(?:` + limits.Regex + `)$`)
		}
		if err != nil {
			return c.errorf(field+".regex", "%w", err)
		}
		q.automaton = automaton{newPiece(q.regex.String(), -1)}
	}
	return nil
}

// reach refuses a pattern that matches keys which it must not.
func (c compiler) reach() error {
	for _, q := range c.pattern.params {
		if c.engine == conf.MySQL && q.typ == typeText && q.regex == nil {
			return c.errorf("key", "a text parameter on MySQL needs a regex, such as params: {%s: {regex: \"[a-z0-9-]+\"}}: "+
				"MySQL ignores case and trailing spaces, so one row would have many keys and a DEL would miss the others", q.name)
		}
	}
	if example, found := overlap(c.pattern, reserved); found {
		return c.errorf("key", "it can match %q, and keys that begin with %q are reserved: give it another prefix", example, reserved.prefix)
	}
	return nil
}

// template reads a query whose placeholders must be among the key's parameters.
func (c compiler) template(field, query string) (template, error) {
	t, err := parseTemplate(c.engine, query)
	if err != nil {
		return t, c.errorf(field, "%w", err)
	}
	for _, name := range t.names {
		if c.pattern.index(name) < 0 {
			return t, c.errorf(field, "it uses :%s, but the key %s has no such parameter", name, c.Conf.Key)
		}
	}
	return t, nil
}

func (c compiler) mainQuery() error {
	if c.Computed != nil {
		return nil
	}
	t, err := c.template("query", c.Conf.Query)
	if err != nil {
		return err
	}
	c.query = t.bind(c.pattern.names(), 1)
	c.query.verbatim = c.Conf.Format.Collection()
	words := tokenize(c.engine, c.Conf.Query)
	for i, name := range c.pattern.names() {
		if usageOf(c.engine, words, name).ordered {
			c.ordered = append(c.ordered, i)
		}
		if len(indexes(t.names, func(other string) bool { return other == name })) > 1 {
			c.repeated = append(c.repeated, i)
		}
	}
	return nil
}

func (c compiler) settings() error {
	for _, name := range slices.Sorted(maps.Keys(c.Conf.Settings)) {
		s := setting{name: name, value: c.Conf.Settings[name], arg: -1}
		if slices.Contains(guardedSettings, strings.ToLower(name)) {
			return c.errorf("settings."+name, "a loader cannot change this setting")
		}
		if param, ok := strings.CutPrefix(s.value, ":"); ok {
			if s.arg = c.pattern.index(param); s.arg < 0 {
				return c.unknownParam("settings."+name, param)
			}
		}
		c.query.settings = append(c.query.settings, s)
	}
	return nil
}

func (c compiler) batchQuery() error {
	if c.Conf.Batch == nil {
		return nil
	}
	if len(c.pattern.params) != 1 || c.pattern.params[0].typ == typeText {
		return c.errorf("batch", "it needs a key with one parameter, an int or a uuid")
	}
	t, err := c.template("batch.query", c.Conf.Batch.Query)
	if err != nil {
		return err
	}
	name := c.pattern.params[0].name
	if len(t.names) == 0 {
		return c.errorf("batch.query", "it must use the parameter, as in WHERE id IN (:%s)", name)
	}
	c.batch = newBatchQuery(t, name, c.Conf.Batch.By, c.Conf.Format.Collection())
	return nil
}

// A keysField is a query for keys, and the field that holds it.
type keysField struct{ field, query string }

func (l *Loader) scanFields() []keysField {
	var fields []keysField
	if l.Conf.Bloom != nil {
		fields = append(fields, keysField{"bloom.keys", l.Conf.Bloom.Keys})
	}
	if l.Conf.Warm != nil {
		fields = append(fields, keysField{"warm.keys", l.Conf.Warm.Keys})
	}
	return fields
}

func (l *Loader) watchFields() []keysField {
	var fields []keysField
	for i, w := range l.Conf.Watch {
		if w.Keys != "" {
			fields = append(fields, keysField{fmt.Sprintf("watch[%d].keys", i), w.Keys})
		}
	}
	return fields
}

func (c compiler) scans() error {
	for _, f := range c.scanFields() {
		_, names, err := c.keysStatement(f.query)
		if err != nil {
			return c.errorf(f.field, "%w", err)
		}
		if len(names) > 0 {
			return c.errorf(f.field, "it lists keys, so it has no value for :%s", names[0])
		}
	}
	return nil
}

func (c compiler) watches() error {
	if len(c.Conf.Watch) > 0 && len(c.pattern.params) > maxParams {
		return c.errorf("key", "with watch it may have at most %d parameters", maxParams)
	}
	c.watchQueries = map[string]*lookupQuery{}
	for _, f := range c.watchFields() {
		t, err := parseTemplate(c.Database.Conf.Engine, f.query)
		if err != nil {
			return c.errorf(f.field, "%w", err)
		}
		c.watchQueries[f.query] = newLookupQuery(t)
	}
	for i, w := range c.Conf.Watch {
		for _, name := range slices.Sorted(maps.Keys(w.Params)) {
			if c.pattern.index(name) < 0 {
				return c.unknownParam(fmt.Sprintf("watch[%d].params", i), name)
			}
		}
	}
	return nil
}

// spelling is the one that holds until the database has been asked. A computed
// pattern has no query to ask about, so its text parameters stay as their columns have them.
func (c compiler) spelling() error {
	c.speller.learns = c.Computed == nil && c.pattern.hasText()
	c.speller.refreshes.Interval = spellingLife
	plain := slices.Repeat([]comparison{{lenient: c.engine == conf.MySQL}}, len(c.pattern.params))
	c.speller.latest.Store(newSpelling(c.pattern, plain))
	return nil
}

// fingerprint hashes what decides a key's bytes. Which database they come from is for [Database.Identify] to say.
func (c compiler) fingerprint() error {
	text, err := json.Marshal(struct {
		Engine     conf.Engine
		Key, Query string
		DB         int
		Format     conf.Format
		Params     map[string]conf.Param `json:",omitempty"`
		Settings   map[string]string     `json:",omitempty"`
		Expires    string                `json:",omitempty"`
	}{c.engine, c.Conf.Key, c.Conf.Query, c.Conf.DB, c.Conf.Format, c.Conf.Params, c.Conf.Settings, c.Conf.Expires})
	c.Fingerprint = xxhash.Sum64(text)
	return err
}
