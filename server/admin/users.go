package admin

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"tiercache/server"
)

var userFamilies = []family{
	perPassword(gauge, "user_clients", "Open connections of a user, by the place of their password in its list.", func(u server.UserStats) []int { return u.Clients }),
	perPassword(counter, "user_logins_total", "Logins of a user, by the place of their password in its list.", func(u server.UserStats) []uint64 { return u.Logins }),
	{counter, "user_denied_total", "Commands that a user's rules refused.", []string{"user"}, func(s *snapshot, out series) {
		for _, u := range s.clients.Users {
			out.add(float64(u.Denied), u.Name)
		}
	}},
}

func perPassword[N number](kind prometheus.ValueType, name, help string, values func(server.UserStats) []N) family {
	return family{kind, name, help, []string{"user", "password"}, func(s *snapshot, out series) {
		for _, u := range s.clients.Users {
			for i, value := range values(u) {
				out.add(float64(value), u.Name, strconv.Itoa(i+1))
			}
		}
	}}
}
