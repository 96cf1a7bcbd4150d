package conf

import (
	"strings"
	"testing"
)

func TestClusterModeNeedsAPortOfItsOwnThatClientsCanDial(t *testing.T) {
	const others = withRedis + "password: p\nlisten: 127.0.0.1:6380\nadmin: 127.0.0.1:9000\ncluster: {listen: '0.0.0.0:7946', secret: s}\n"
	for fields, want := range map[string]string{
		"announce: 'a:1'":                           "listen: is required",
		"listen: nonsense":                          "listen: want host:port",
		"listen: '127.0.0.1:0'":                     "listen: needs a port other than 0",
		"listen: '127.0.0.1:6380'":                  "listen: is the same address as listen",
		"listen: ':9000', announce: 'a:1'":          "listen: is the same address as admin",
		"listen: '127.0.0.1:7946'":                  "listen: is the same address as cluster.listen",
		"listen: '127.0.0.1:7947'":                  "listen: is the same address as the next port up",
		"listen: '0.0.0.0:7380'":                    "announce: is required when listen is every interface",
		"listen: ':7380', announce: '0.0.0.0:7380'": "announce: is no address that a client can dial",
		"listen: ':7380', announce: '[::]:7380'":    "announce: is no address that a client can dial",
		"listen: ':7380', announce: 'a:0'":          "announce: needs both a host and a port",
	} {
		_, err := Parse("t.yaml", []byte(others+"cluster_mode: {"+fields+"}"), Overrides{})
		if err == nil || !strings.Contains(err.Error(), "t.yaml:6: cluster_mode."+want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
	equal(t, parse(t, others+"cluster_mode: {listen: '127.0.0.2:6380'}").ClusterMode.Announce, "127.0.0.2:6380")
}
