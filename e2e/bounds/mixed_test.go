package bounds_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"tiercache/internal/testbed"
)

var mixedRounds = flag.Int("mixed-rounds", 3, "pipelines for each client of TestRandomPipelinesOfAllSizes")

// Each client has keys of its own, and so knows every reply, while all share the node's connections and its memory.
func TestRandomPipelinesOfAllSizes(t *testing.T) {
	t.Parallel()
	for _, overTLS := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS ", overTLS), func(t *testing.T) {
			var certs *testbed.Certs
			upstream, own := "", ""
			if overTLS {
				certs = testbed.NewCerts(t)
				upstream, own = fmt.Sprintf(", tls: {ca: %q}", certs.CA), fmt.Sprintf("tls: {cert: %q, key: %q}", certs.Cert, certs.Key)
			}
			s := stage{T: t, redis: testbed.StartRedis(t, testbed.TLS(certs))}
			config := fmt.Sprintf("upstream: {url: %q, timeout: 30s, dead_after: 1m%s}\nl1: {memory: %d}\n%s", s.redis.URL(), upstream, sceneL1, own)
			s.node = testbed.StartNode(t, config, testbed.TLS(certs))
			s.node.WaitInfo("tiercache_upstream", "up")
			s.together(6, func(client int, conn *testbed.Conn) error {
				m := model{client: client, random: rand.New(rand.NewPCG(uint64(client), 0)), values: map[string]string{}}
				for range *mixedRounds {
					if err := expect(conn, m.pipeline(12)...); err != nil {
						return err
					}
				}
				return nil
			})
			s.node.WaitInfo("tiercache_held_bytes", "0")
			wantNoOutage(t, s.node)
		})
	}
}

// model is what one client's keys hold.
type model struct {
	client, count int
	random        *rand.Rand
	values        map[string]string
}

func (m *model) key() string { return fmt.Sprintf("k:%d:%d", m.client, m.random.IntN(3)) }

func (m *model) get(key string) string {
	if value, ok := m.values[key]; ok {
		return bulk(value)
	}
	return null
}

func (m *model) pipeline(length int) (steps []step) {
	sizes := []int{1, 1, 1, 5000, 5000, 100 << 10, 100 << 10, largeRequest, largeRequest, largeReply, largeReply, hugeRequest}
	for range length {
		switch key, other := m.key(), m.key(); m.random.IntN(8) {
		case 0, 1:
			m.values[key] = noise(m.random.IntN(1000), sizes[m.random.IntN(len(sizes))])
			steps = append(steps, step{command{"SET", key, m.values[key]}, ok})
		case 2, 3:
			steps = append(steps, step{command{"GET", key}, m.get(key)})
		case 4:
			steps = append(steps, step{command{"MGET", key, other}, "*2\r\n" + m.get(key) + m.get(other)})
		case 5:
			steps = append(steps, step{command{"GETRANGE", key, "0", "-1"}, bulk(m.values[key])})
		case 6:
			steps = append(steps, step{command{"GETDEL", key}, m.get(key)})
			delete(m.values, key)
		default:
			m.count++
			steps = append(steps, step{command{"INCR", fmt.Sprint("count:", m.client)}, integer(m.count)})
		}
	}
	return steps
}
