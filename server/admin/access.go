package admin

import (
	"net/http"
	"net/url"

	"tiercache/conf"
	"tiercache/server"
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// access guards the pages that show keys.
type access struct {
	// loopback is of the port and not of the request, which a local proxy may have passed on from anywhere.
	loopback bool
	admit    func(name string, password []byte) server.Admission
}

func (a access) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")

		name, password, _ := r.BasicAuth()
		switch admission := a.admit(name, []byte(password)); {
		case a.loopback && !conf.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			// Any web page can point a name of its own at 127.0.0.1, and then read what is there.
			http.Error(w, "The dashboard answers only to localhost and loopback addresses.", http.StatusForbidden)
		case admission == server.Unasked && !a.loopback:
			http.Error(w, "The dashboard shows keys, so beyond loopback it needs a password. Set password, or move admin to 127.0.0.1.", http.StatusForbidden)
		case admission == server.Refused:
			h.Set("WWW-Authenticate", `Basic realm="tiercache", charset="UTF-8"`)
			http.Error(w, "The dashboard needs the node's password, with any user name; or the login of a user who may read every key, and run TIERCACHE.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
