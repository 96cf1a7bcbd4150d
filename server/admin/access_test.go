package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"tiercache/conf"
)

func TestAccess(t *testing.T) {
	open, guarded := &conf.Config{}, &conf.Config{Password: conf.Secrets{"new", "old"}}
	byUpstream := &conf.Config{Upstream: &conf.Upstream{Password: "redis"}}
	for _, c := range []struct {
		loopback       bool
		cfg            *conf.Config
		host, password string
		want           int
	}{
		{true, open, "127.0.0.1:9180", "", http.StatusOK},
		{true, open, "[::1]:9180", "", http.StatusOK},
		{true, guarded, "localhost", "", http.StatusOK},
		{true, open, "other.example:9180", "", http.StatusForbidden},
		{true, open, "localhost.other.example", "", http.StatusForbidden},
		{true, open, "", "", http.StatusForbidden},
		{false, open, "127.0.0.1:9180", "", http.StatusForbidden},
		{false, guarded, "127.0.0.1:9180", "", http.StatusUnauthorized},
		{false, guarded, "cache.example", "wrong", http.StatusUnauthorized},
		{false, guarded, "cache.example", "old", http.StatusOK},
		{false, byUpstream, "cache.example", "redis", http.StatusOK},
	} {
		request, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		if request.Host = c.host; c.password != "" {
			request.SetBasicAuth("anyone", c.password)
		}
		access{c.loopback, func() *conf.Config { return c.cfg }}.guard(pageHandler()).ServeHTTP(reply, request)
		if reply.Code != c.want {
			t.Errorf("loopback %v, host %q, password %q: got %d, want %d", c.loopback, c.host, c.password, reply.Code, c.want)
		}
	}
}
