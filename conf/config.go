// Package conf reads, defaults and validates the configuration file.
//
// Start with [Config], which mirrors the file. A Config that [Load] returns is
// complete: every default is filled in, and nobody changes it afterwards.
package conf

import "time"

// Config is the whole file.
type Config struct {
	// Listen is the address that Redis clients connect to.
	Listen string `yaml:"listen"`
	// Password lists what AUTH accepts; several allow a rotation. Without one,
	// clients need the upstream's credentials, if it has any.
	Password Secrets `yaml:"password"`
	// Users are logins with Redis's ACL rules. With any, the default user needs Password.
	Users map[string]*User `yaml:"users"`
	// AllowAnonymous permits listening beyond loopback without a password.
	AllowAnonymous bool       `yaml:"allow_anonymous"`
	TLS            *ServerTLS `yaml:"tls"`
	// ClusterMode is nil unless the node also answers as part of a Redis Cluster.
	ClusterMode *ClusterMode `yaml:"cluster_mode"`
	// Admin is the HTTP address for metrics, health and the dashboard; empty is off.
	Admin string `yaml:"admin"`

	// Upstream is nil for a node that is a cache by itself.
	Upstream *Upstream `yaml:"upstream"`
	L1       L1        `yaml:"l1"`
	// Cluster is nil for a single node.
	Cluster *Cluster `yaml:"cluster"`
	// Regions are other clusters, each with a Redis of its own, that are sent this one's deletes.
	Regions   map[string]*Region   `yaml:"regions"`
	Databases map[string]*Database `yaml:"databases"`
	Loaders   map[string]*Loader   `yaml:"loaders"`
	Computed  map[string]*Computed `yaml:"computed"`
	SpreadTTL []Spread             `yaml:"spread_ttl"`
	Limits    Limits               `yaml:"limits"`
	Log       Log                  `yaml:"log"`

	file  string
	text  []byte // with over, what Reread parses
	over  Overrides
	dir   string            // where relative paths start
	lines map[string]int    // field path to line, for Errorf
	flags map[string]string // field path to the flag that replaced it
}

// User is one login. Rules are as in Redis's ACL SETUSER, less the passwords.
type User struct {
	Password Secrets `yaml:"password"`
	Rules    string  `yaml:"rules"`
}

// ClusterMode is a second port, for clients that expect a Redis Cluster.
type ClusterMode struct {
	Listen string `yaml:"listen"`
	// Announce is the address that clients are given for this node; it defaults to Listen.
	Announce string `yaml:"announce"`
}

// ServerTLS names the PEM files that the node presents to its clients.
type ServerTLS struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Upstream says where Redis is. Exactly one of URL, Sentinel and Cluster is set.
type Upstream struct {
	URL      Secret        `yaml:"url"`
	Sentinel *Sentinel     `yaml:"sentinel"`
	Cluster  *RedisCluster `yaml:"cluster"`
	// Replica is the URL of a replica near this node, which is read in the master's place.
	Replica Secret `yaml:"replica"`
	// Username, Password and TLS are filled in from URL where it gives them.
	Username string     `yaml:"username"`
	Password Secret     `yaml:"password"`
	TLS      *ClientTLS `yaml:"tls"`
	// Timeout is how long a read waits for Redis before it uses a copy or a
	// loader. Lower fails over sooner, but takes a slow command for an outage.
	Timeout time.Duration `yaml:"timeout"`
	// DeadAfter is the silence after which waiting commands fail.
	DeadAfter time.Duration `yaml:"dead_after"`
	// Tracking has Redis report changed keys. Without it only MaxAge bounds how
	// long a write made straight to Redis goes unseen.
	Tracking bool `yaml:"tracking"`

	// Network ("tcp", "tcp4", "tcp6" or "unix"), Addr and DB are derived from URL.
	Network string `yaml:"-"`
	Addr    string `yaml:"-"`
	DB      int    `yaml:"-"`
}

// Sentinel finds the master through Redis Sentinel.
type Sentinel struct {
	Master string   `yaml:"master"`
	Addrs  []string `yaml:"addrs"`
	// Username and Password are for Sentinels that ask for their own.
	Username string `yaml:"username"`
	Password Secret `yaml:"password"`
}

// RedisCluster lists some nodes of a Redis Cluster; the rest are discovered.
type RedisCluster struct {
	Addrs []string `yaml:"addrs"`
}

// ClientTLS names PEM files for connections to Redis or a database. Without CA the system's roots are used.
type ClientTLS struct {
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	// ServerName is what the certificate must cover, in place of the host that is dialled.
	ServerName         string `yaml:"server_name"`
	InsecureSkipVerify bool   `yaml:"insecure_skip_verify"`
}

// L1 sizes and limits the copies in memory.
type L1 struct {
	// Memory counts entry overhead too; 0 turns L1 off.
	Memory Bytes `yaml:"memory"`
	// MaxAge is how often a copy is checked against Redis even if no change was reported.
	MaxAge time.Duration `yaml:"max_age"`
	// StaleIfError is how long plain keys are served after Redis is lost.
	StaleIfError time.Duration `yaml:"stale_if_error"`
	// Prefixes limits caching and tracking of plain keys, which spares a busy
	// Redis from reporting every write.
	Prefixes []string `yaml:"prefixes"`
	// Exclude lists globs of plain keys that are always read from Redis.
	Exclude []string `yaml:"exclude"`
}

// Cluster joins this node to others.
type Cluster struct {
	// Name keeps deployments apart that share a secret: only nodes of the same name join.
	Name string `yaml:"name"`
	// Listen is the gossip address; requests between nodes use the next port up.
	Listen    string   `yaml:"listen"`
	Advertise string   `yaml:"advertise"`
	Join      []string `yaml:"join"`
	// Secret authenticates and encrypts both ports. The first is used, and all are accepted.
	Secret Secrets `yaml:"secret"`
}

// Region says how to reach another cluster, as a client would.
type Region struct {
	Addrs    []string   `yaml:"addrs"`
	Username string     `yaml:"username"`
	Password Secret     `yaml:"password"`
	TLS      *ClientTLS `yaml:"tls"`
}

// Engine is a kind of SQL database.
type Engine string

// The engines, as the scheme of a database's URL selects them.
const (
	Postgres Engine = "postgres"
	MySQL    Engine = "mysql"
	SQLite   Engine = "sqlite"
)

// Database is one SQL database and the load that the whole cluster may put on it.
type Database struct {
	URL Secret `yaml:"url"`
	// Password is taken as it is, in place of URL's. It serves WatchURL too, if that has the same user and no password.
	Password Secret `yaml:"password"`
	// TLS is nil to leave TLS to the URL.
	TLS *ClientTLS `yaml:"tls"`
	// WatchURL reaches the change stream around a pooler; it defaults to URL.
	WatchURL Secret `yaml:"watch_url"`
	// WatchMaxLag is how late the changes may be before older values are reloaded as they are read.
	WatchMaxLag time.Duration `yaml:"watch_max_lag"`
	// WatchSlot names a lasting Postgres slot, from which the changes are replayed after a restart.
	WatchSlot string `yaml:"watch_slot"`
	// Timeout bounds one query, and separately its wait in the queue.
	Timeout        time.Duration `yaml:"timeout"`
	MaxConcurrency int           `yaml:"max_concurrency"`
	// MaxQPS is 0 for no limit.
	MaxQPS int `yaml:"max_qps"`

	Name   string `yaml:"-"`
	Engine Engine `yaml:"-"`
}

// Format is how a query's result becomes a Redis value.
type Format string

// The formats.
const (
	FormatJSON  Format = "json"  // one row as an object
	FormatRows  Format = "rows"  // an array of objects
	FormatValue Format = "value" // one column's bytes
	FormatHash  Format = "hash"  // one row as a Redis hash
	FormatSet   Format = "set"   // a member from each row
	FormatZSet  Format = "zset"  // a member and its score from each row
	FormatList  Format = "list"  // an item from each row
	FormatMap   Format = "map"   // a field and its value from each row, as a Redis hash
)

// MaxElements is the most members, items or fields that a loaded collection may have.
const MaxElements = 50_000

// Collection reports whether each row is one element of a Redis set, sorted set, list or hash.
func (f Format) Collection() bool {
	return f == FormatSet || f == FormatZSet || f == FormatList || f == FormatMap
}

// Loader maps a key pattern to a query.
type Loader struct {
	Key    string           `yaml:"key"`
	Params map[string]Param `yaml:"params"`
	// Database is filled in when there is only one.
	Database string `yaml:"database"`
	Query    string `yaml:"query"`
	// DB is the Redis database number.
	DB     int    `yaml:"db"`
	Format Format `yaml:"format"`
	// Expires names the column that holds the time at which a row ends.
	Expires string `yaml:"expires"`

	TTL time.Duration `yaml:"ttl"`
	// Jitter is taken off TTL at random, so keys loaded together do not expire together.
	Jitter Jitter `yaml:"jitter"`
	// NegativeTTL is how long "no such row" is remembered; 0 for not at all.
	NegativeTTL          time.Duration `yaml:"negative_ttl"`
	RefreshAhead         bool          `yaml:"refresh_ahead"`
	StaleWhileRevalidate time.Duration `yaml:"stale_while_revalidate"`
	StaleIfError         time.Duration `yaml:"stale_if_error"`
	// Settle repeats each delete after this long, for a lagging SQL replica.
	Settle time.Duration `yaml:"settle"`

	// Missing replaces nil as the reply for "no such row".
	Missing *string `yaml:"missing"`
	// Fallback replaces the error when a load fails and there is no copy.
	Fallback *string `yaml:"fallback"`
	// Settings are Postgres settings for one key's query; a value ":name" is that parameter.
	Settings map[string]string `yaml:"settings"`
	Batch    *Batch            `yaml:"batch"`
	Bloom    *Bloom            `yaml:"bloom"`
	Warm     *Warm             `yaml:"warm"`
	Watch    []Watch           `yaml:"watch"`
	// Debounce is the least time between two of Watch's deletes of one key.
	Debounce time.Duration `yaml:"debounce"`
	// AuditRate is the cached keys a second, over the cluster, that are compared with SQL and repaired. Each costs a query.
	AuditRate int `yaml:"audit_rate"`

	Name string `yaml:"-"`
}

// Computed names keys whose values the application makes itself, and SETs after a miss.
type Computed struct {
	Key    string           `yaml:"key"`
	Params map[string]Param `yaml:"params"`
	// DB is the Redis database number.
	DB int `yaml:"db"`

	// Holders is how many readers are told nil for one miss.
	Holders int `yaml:"holders"`
	// Lease is the longest that a computation is expected to take.
	Lease time.Duration `yaml:"lease"`
	// Wait is the longest that a reader waits for another's computation.
	Wait time.Duration `yaml:"wait"`
	// WaitShared is the longest that a waiting read holds up other commands on its connection.
	WaitShared time.Duration `yaml:"wait_shared"`
	// RefreshAhead tells one reader nil near the end of a much-read key, while the rest get the value.
	RefreshAhead bool `yaml:"refresh_ahead"`
	// Jitter is taken off the application's TTL at random.
	Jitter Jitter `yaml:"jitter"`

	// Database is empty without Watch, and is filled in when there is only one.
	Database string  `yaml:"database"`
	Watch    []Watch `yaml:"watch"`
	// Debounce is the least time between two of Watch's deletes of one key.
	Debounce time.Duration `yaml:"debounce"`
	// Settle repeats each delete after this long, for a lagging SQL replica.
	Settle time.Duration `yaml:"settle"`

	Name string `yaml:"-"`
}

// Param narrows the values of one key parameter. A key outside it is plain.
type Param struct {
	Min    *int64 `yaml:"min"`
	Max    *int64 `yaml:"max"`
	MaxLen int    `yaml:"max_len"`
	Regex  string `yaml:"regex"`
}

// Batch loads many keys in one statement; By is the column that holds the parameter.
type Batch struct {
	Query string `yaml:"query"`
	By    string `yaml:"by"`
}

// Bloom keeps keys with no row away from the database.
type Bloom struct {
	Keys      string        `yaml:"keys"`
	ErrorRate float64       `yaml:"error_rate"`
	Rebuild   time.Duration `yaml:"rebuild"`
	// VerifyRate is how many "no" answers a second, over the cluster, are still checked in SQL.
	VerifyRate int `yaml:"verify_rate"`
}

// Warm loads keys before they are asked for, at Rate keys a second.
type Warm struct {
	Keys string `yaml:"keys"`
	Rate int    `yaml:"rate"`
}

// Watch names the keys that a change to Table outdates: through Params (key
// parameter to column), or through the query Keys, whose placeholders are columns.
// A parameter that is left out stands for every value of it.
type Watch struct {
	Table  string            `yaml:"table"`
	Params map[string]string `yaml:"params"`
	Keys   string            `yaml:"keys"`
	// Columns are those whose updates count. Without it, they are those that the query reads.
	Columns []string `yaml:"columns"`
	// Ignore leaves the table's changes to the TTL.
	Ignore bool `yaml:"ignore"`
}

// Spread shortens at random the TTLs that clients give plain keys matching the glob Keys.
type Spread struct {
	Keys   string `yaml:"keys"`
	Jitter Jitter `yaml:"jitter"`
}

// Limits bounds what clients can ask of the node.
type Limits struct {
	MaxClients int   `yaml:"max_clients"`
	MaxRequest Bytes `yaml:"max_request"`
	// ClientLoadRate is the loads a second that one client address may start; 0 for no limit.
	ClientLoadRate int `yaml:"client_load_rate"`
}

// Log chooses the format ("text" or "json") and the lowest level ("debug", "info", "warn" or "error").
type Log struct {
	Format string `yaml:"format"`
	Level  string `yaml:"level"`
}
