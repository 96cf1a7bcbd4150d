package conf

import (
	"reflect"
	"slices"
)

// reloadable lists the fields that SIGHUP applies. Turning TLS on or off changes
// "tls" itself, which is not among them.
var reloadable = []string{
	"password", "users", "tls.cert", "tls.key", "cluster.secret", "regions", "databases", "loaders", "computed", "spread_ttl", "limits", "log.level",
	"upstream.username", "upstream.password", "upstream.sentinel.username", "upstream.sentinel.password",
	"upstream.tls.ca", "upstream.tls.cert", "upstream.tls.key", "upstream.tls.server_name", "upstream.tls.insecure_skip_verify",
}

// NeedsRestart lists the fields that differ in next and that SIGHUP cannot apply.
func (c *Config) NeedsRestart(next *Config) []string {
	fields := fixedChanges(reflect.ValueOf(c.withBareURL()), reflect.ValueOf(next.withBareURL()), "")
	// Its file may be half written, and the open connections would then serve clients that give no password.
	if c.Upstream != nil && next.Upstream != nil && c.Upstream.Password != "" && next.Upstream.Password == "" {
		fields = append(fields, "upstream.password (it is empty now)")
	}
	return fields
}

// withBareURL leaves only the address in upstream.url. The rest of it has gone into other fields.
func (c *Config) withBareURL() *Config {
	if c.Upstream == nil {
		return c
	}
	bare, upstream := *c, *c.Upstream
	bare.Upstream, upstream.URL = &upstream, Secret(upstream.Network+" "+upstream.Addr)
	upstream.Replica = c.bareReplica()
	return &bare
}

func fixedChanges(old, next reflect.Value, path string) []string {
	old, next = reflect.Indirect(old), reflect.Indirect(next)
	switch {
	case slices.Contains(reloadable, path):
		return nil
	case old.IsValid() != next.IsValid():
		return []string{path}
	case !old.IsValid():
		return nil
	case old.Kind() == reflect.Struct:
		var changed []string
		names, oldFields := fieldsOf(old)
		_, nextFields := fieldsOf(next)
		for i, name := range names {
			changed = append(changed, fixedChanges(oldFields[i], nextFields[i], join(path, name))...)
		}
		return changed
	case reflect.DeepEqual(old.Interface(), next.Interface()):
		return nil
	}
	return []string{path}
}
