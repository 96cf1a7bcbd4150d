package connect

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tiercache/conf"
)

// An address is a URL taken apart. net/url takes no list of hosts, and its errors quote the password.
type address struct {
	engine   conf.Engine
	jdbc     bool
	user     string
	password conf.Secret
	// hosts and ports are of one length. An element is empty where the URL leaves it out.
	hosts, ports []string
	database     string
	options      []option
}

type option struct{ name, value string }

// key is the same for sslmode, ssl-mode, ssl_mode and sslMode.
func (o option) key() string { return strings.ToLower(separators.Replace(o.name)) }

var separators = strings.NewReplacer("-", "", "_", "")

var (
	// An RDS IAM token is itself a signed URL, so it cannot pass for an escaped password, and its own escapes must stay.
	iamLogin = regexp.MustCompile(`^([^:/?@]*):([^/?@]+/?\?[^@]*X-Amz-Signature=[^@]*)@`)
	// The password runs to the last @ before the hosts.
	plainLogin  = regexp.MustCompile(`^([^:/]*?)(?::([^/]*?))?@([^/?@]*(?:[/?]|$))`)
	hostAndPort = regexp.MustCompile(`^(?:\[([^\]]+)\]|([^:\[\]]*))(?::(\d*))?$`)
	optionName  = regexp.MustCompile(`^[\w.@$-]+$`)
	secondQuery = regexp.MustCompile(`\?[\w-]+=`)
	// What an unescaped / in a password leaves in the place of the database's name.
	restOfLogin = regexp.MustCompile(`@.*[/:]`)
)

// errMalformed quotes nothing, since any part of such a URL may be a piece of its password.
var errMalformed = errors.New("want a URL such as scheme://user:password@host:port/db?name=value; " +
	"write a / in the password as %2F and a % as %25, or give it in the password setting")

func parseURL(raw conf.Secret) (*address, error) {
	engine, secret := conf.CutDatabaseScheme(raw)
	if engine != conf.Postgres && engine != conf.MySQL {
		return nil, errMalformed
	}
	a := &address{engine: engine, jdbc: strings.EqualFold(string(raw[:len("jdbc:")]), "jdbc:")}
	rest, loginOK := a.cutLogin(string(secret))
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	var err error
	if a.database, err = url.PathUnescape(path); err != nil || !loginOK || restOfLogin.MatchString(path) || !a.readHosts(hosts) {
		return nil, errMalformed
	}
	if err := a.readOptions(query); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *address) cutLogin(text string) (rest string, ok bool) {
	var user, password string
	if m := iamLogin.FindStringSubmatch(text); m != nil {
		user, password, text = m[1], url.PathEscape(m[2]), text[len(m[0]):]
	} else if m := plainLogin.FindStringSubmatch(text); m != nil {
		user, password, text = m[1], m[2], text[len(m[0])-len(m[3]):]
	}
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	a.user, a.password = user, conf.Secret(password)
	return text, userErr == nil && passwordErr == nil
}

func (a *address) readHosts(list string) (ok bool) {
	for entry := range strings.SplitSeq(list, ",") {
		m := hostAndPort.FindStringSubmatch(entry)
		if m == nil {
			return false
		}
		host, err := url.PathUnescape(m[1] + m[2])
		if port, portErr := strconv.ParseUint(m[3], 10, 16); err != nil || m[3] != "" && (portErr != nil || port == 0) {
			return false
		}
		a.hosts, a.ports = append(a.hosts, host), append(a.ports, m[3])
	}
	return true
}

// readOptions keeps the last of each name, as libpq does.
func (a *address) readOptions(query string) error {
	unescape := url.QueryUnescape
	if a.engine == conf.Postgres && !a.jdbc {
		unescape = url.PathUnescape // libpq takes a + as it is
	}
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, hasValue := strings.Cut(pair, "=")
		name, nameErr := unescape(name)
		value, valueErr := unescape(value)
		if !hasValue || nameErr != nil || valueErr != nil || !optionName.MatchString(name) {
			return errMalformed
		}
		switch o := (option{name, value}); {
		case o.key() == "user" || o.key() == "username":
			a.user = value
		case o.key() == "password":
			a.password = conf.Secret(value)
		case secondQuery.MatchString(pair): // what follows may be a demand for TLS
			return o.wants("a value with no second ? in it: join options with &")
		case strings.Contains(value, "-----BEGIN"): // the error from opening it would print the key
			return o.wants("the path of a PEM file, not its content")
		default:
			a.options = append(slices.DeleteFunc(a.options, func(earlier option) bool { return earlier.name == name }), o)
		}
	}
	return nil
}

// server describes all but the user and the secrets.
func (a *address) server() string {
	public := slices.DeleteFunc(slices.Clone(a.options), func(o option) bool { return o.key() == "sslpassword" })
	return fmt.Sprintf("%s %t %q %q %q %q", a.engine, a.jdbc, a.hosts, a.ports, a.database, public)
}
