package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"tiercache/server"
)

func TestAccess(t *testing.T) {
	for _, c := range []struct {
		loopback  bool
		admission server.Admission
		host      string
		want      int
	}{
		{true, server.Unasked, "127.0.0.1:9180", http.StatusOK},
		{true, server.Unasked, "[::1]:9180", http.StatusOK},
		{true, server.Refused, "localhost", http.StatusUnauthorized},
		{true, server.Admitted, "localhost", http.StatusOK},
		{true, server.Unasked, "other.example:9180", http.StatusForbidden},
		{true, server.Unasked, "localhost.other.example", http.StatusForbidden},
		{true, server.Unasked, "", http.StatusForbidden},
		{false, server.Unasked, "127.0.0.1:9180", http.StatusForbidden},
		{false, server.Refused, "127.0.0.1:9180", http.StatusUnauthorized},
		{false, server.Admitted, "cache.example", http.StatusOK},
	} {
		request, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Host = c.host
		access{c.loopback, func(string, []byte) server.Admission { return c.admission }}.guard(pageHandler()).ServeHTTP(reply, request)
		if reply.Code != c.want {
			t.Errorf("%+v: got %d", c, reply.Code)
		}
	}
}
