package upstream

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// The node's credentials, which change on a reload, and when a sidecar rewrites their files.

const (
	// rereadPause is the least time between two readings of the secrets' files.
	rereadPause = 50 * time.Millisecond
	// renewalPause is the time between two attempts to log in on a connection that is open.
	renewalPause = time.Second
)

// Login is a user of Redis.
type Login struct {
	User     string
	Password conf.Secret
}

func (l Login) auth() []string {
	return []string{"AUTH", cmp.Or(l.User, "default"), string(l.Password)}
}

func (l Login) hello(proto resp.Protocol, name string) []string {
	hello := []string{"HELLO", strconv.Itoa(int(proto))}
	if l != (Login{}) {
		hello = append(hello, l.auth()...)
	}
	return append(hello, "SETNAME", name)
}

// loginRefused is a server's reply to credentials that it does not accept.
type loginRefused string

func (e loginRefused) Error() string { return string(e) }

// refusal turns a server's error reply to the login into one that may be shown.
func (l Login) refusal(reply string) error {
	code, _, _ := strings.Cut(reply, " ")
	ofLogin := code == "WRONGPASS" || code == "NOAUTH" || strings.Contains(strings.ToLower(reply), "invalid password")
	// A server that repeats the arguments may cut them short.
	if start := l.Password[:min(len(l.Password), 16)]; start != "" && strings.Contains(reply[len(code):], string(start)) {
		reply = code + " (the rest is left out, since it may hold the password)"
	}
	if ofLogin {
		return loginRefused(reply)
	}
	return handshakeRefused(reply)
}

func isLoginRefused(err error) bool {
	_, is := errors.AsType[loginRefused](err)
	return is
}

// turnedUsAway reports a server that answered, and refused the login or the rest of the handshake.
func turnedUsAway(err error) bool {
	_, refused := errors.AsType[handshakeRefused](err)
	return refused || isLoginRefused(err)
}

// realm is a kind of server with credentials of its own.
type realm int

const (
	atRedis realm = iota
	atSentinel
	realms
)

// credentials are replaced, never changed.
type credentials struct {
	logins [realms]Login
	source *conf.Config // nil if there is nothing to read again
}

func credentialsOf(u *conf.Upstream, source *conf.Config) *credentials {
	c := &credentials{source: source}
	if c.logins[atRedis] = (Login{u.Username, u.Password}); u.Sentinel != nil {
		c.logins[atSentinel] = Login{u.Sentinel.Username, u.Sentinel.Password}
	}
	return c
}

type keyring struct {
	now atomic.Pointer[credentials]

	mu     sync.Mutex // held while the files are read
	read   local.Time // when that last began
	failed bool
}

// Login is the node's credentials as they are now.
func (r *Redis) Login() Login { return r.loginAt(atRedis) }

func (r *Redis) loginAt(at realm) Login { return r.keyring.now.Load().logins[at] }

// Configure takes the credentials and the TLS files of a configuration, at the start and on each reload.
// No connection that carries copies is closed: see [pipe.renewLogin].
func (r *Redis) Configure(cfg *conf.Config) {
	if cfg.Upstream == nil {
		return
	}
	if rp := r.replica; rp != nil {
		rp.longestAlone.Store(int64(cfg.L1.StaleIfError))
		rp.server.redis.Configure(cfg)
	}
	if err := r.readTLS(r.partOf(cfg).TLS); err != nil { // they were sound a moment ago
		r.log.Error("the files of upstream.tls cannot be read, so the old ones stay in use", "cause", err)
	}
	next := credentialsOf(r.partOf(cfg), cfg)
	r.replaced(r.keyring.now.Swap(next), next)
}

// Passwords are those that the node now logs in with, at Redis and at its replica.
func (r *Redis) Passwords() conf.Secrets {
	passwords := conf.Secrets{r.Login().Password}
	if r.replica != nil {
		passwords = append(passwords, r.replica.server.redis.Login().Password)
	}
	return passwords
}

// partOf is what a configuration says of this server. It has no address if that is nothing.
func (r *Redis) partOf(cfg *conf.Config) *conf.Upstream {
	if r.replicaOf != nil {
		return cmp.Or(cfg.Replica(), new(conf.Upstream))
	}
	return cfg.Upstream
}

// replaced keeps the borrowed connections of an old login from being lent again.
func (r *Redis) replaced(old, next *credentials) {
	routes := r.routes.Load()
	if routes == nil || old.logins[atRedis] == next.logins[atRedis] {
		return
	}
	for _, m := range routes.all() {
		m.mu.Lock()
		for p := range m.borrowed {
			m.borrowed[p] = false
		}
		m.mu.Unlock()
		m.closeIdle()
	}
}

// logIn is how the node logs in anywhere. If the server refuses attempt's login, and the
// secrets' files hold another by now, attempt runs once more. See TestRefusedLoginReadsItsFileAgain.
func (r *Redis) logIn(at realm, addr string, attempt func(Login) error) error {
	login := r.loginAt(at)
	err := attempt(login)
	if isLoginRefused(err) {
		if r.reread(local.Now()); r.loginAt(at) != login {
			err = attempt(r.loginAt(at))
		}
	}
	r.refusals.note(r.log, at, addr, err)
	return err
}

// reread takes the credentials from their files, unless that has been done since the given time.
func (r *Redis) reread(since local.Time) {
	k := &r.keyring
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.read > since || k.now.Load().source == nil {
		return
	}
	if k.read != 0 {
		time.Sleep(k.read.Add(rereadPause).Sub(local.Now()))
	}
	k.read = local.Now()
	old := k.now.Load()
	cfg, err := old.source.Reread()
	if err == nil && r.partOf(cfg).Addr != r.cfg.Addr {
		err = errors.New("upstream.url or upstream.replica names another server now, which takes a restart")
	}
	if err != nil && !k.failed {
		r.log.Warn("the secrets cannot be read again after a refused login", "cause", err)
	}
	if k.failed = err != nil; k.failed {
		return
	}
	next := credentialsOf(r.partOf(cfg), old.source)
	for at, login := range next.logins {
		// A file is empty while it is being rewritten, and with no password the node would let any client in.
		if login.Password == "" {
			next.logins[at] = old.logins[at]
		}
	}
	if *next != *old && k.now.CompareAndSwap(old, next) { // a reload wins
		r.log.Info("read new credentials for the upstream, after a refused login")
		r.replaced(old, next)
	}
}

// unsaidRefusal stands for the reply that Redis leaves out.
var unsaidRefusal = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")

// LogIn sends AUTH on an open connection, and returns its reply. Since 7.2, Redis sends none to a refused AUTH while earlier replies
// are unsent, and every later call would get the next one's. So a HELLO follows, which always has a reply, and one unlike AUTH's.
// See TestRefusedAuthWithNoReplyShiftsNoOther.
func LogIn(via Sender, login Login) (resp.Value, error) {
	a := begin(via, Call{Wire: slices.Concat(resp.AppendCommand(nil, login.auth()...), hello), Count: 2, logsIn: true, Stay: true}, keepWaiting)
	if <-a.done; a.err == nil && len(a.replies) == 1 {
		a.replies[0] = unsaidRefusal
	}
	return a.result()
}

func isHelloReply(reply []byte) bool { return reply[0] == '*' || reply[0] == '%' }

// renewLogin logs an open connection in again once the credentials have changed, since Redis closes those of a user
// that is removed, and a managed one those of a token that ends. It also finds out when a refusal is over.
// send is LogIn, or does the same; a refused AUTH leaves the connection as it was.
func (p *pipe) renewLogin(send func(Login) (resp.Value, error)) {
	_ = p.master.redis.logIn(atRedis, p.master.addr, func(login Login) error { // which reports a refusal
		reply, err := send(login)
		if reply.IsError() {
			err = login.refusal(reply.String())
		}
		if !isLoginRefused(err) {
			p.loggedIn.Store(&login)
		}
		return err
	})
}

func (p *pipe) loginIsOld() bool {
	login := p.loggedIn.Load()
	return login != nil && *login != p.master.redis.Login()
}

// keepLoggedIn is a shared connection's part of a tick.
func (p *pipe) keepLoggedIn(now local.Time) {
	r := p.master.redis
	_, first := p.keeper.(*Link)
	if int64(now) < p.renewAfter.Load() || !p.loginIsOld() && (!first || !r.refusals.stands(p.master.addr)) {
		return
	}
	p.renewAfter.Store(int64(local.Never))
	r.spawn(func() {
		p.renewLogin(func(login Login) (resp.Value, error) { return LogIn(p, login) })
		if p.renewAfter.Store(0); r.refusals.stands(p.master.addr) {
			p.renewAfter.Store(int64(local.Now().Add(renewalPause)))
		}
	})
}
