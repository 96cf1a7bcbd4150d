package tiers

import (
	"reflect"
	"testing"
	"time"

	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// FuzzMessages gives the same bytes to every decoder. What one accepts must be
// safe to use, and must survive being encoded again with a newer version's field after it.
func FuzzMessages(f *testing.F) {
	key, p := local.KeyOf(1, "product:7"), &purge{id: "id", loader: "product", glob: "*", keepStale: true}
	f.Add(encodeLoadRequest(key, 1<<63, loadTerms{due: whenAbsent}))
	f.Add(encodeLoadRequest(key, 7, loadTerms{due: time.Second, background: true, forRedis: true}))
	f.Add(encodeLoaded(&loaded{kind: value.String, body: []byte("$1\r\nx\r\n"), expires: local.Never, outcome: upstream.Stored}, time.Second, 0))
	f.Add(encodeLoaded(&loaded{kind: value.ZSet, body: []byte("*2\r\n$1\r\na\r\n$1\r\n1\r\n"), ends: 1}, 0, 0))
	f.Add(encodeLoaded(&loaded{err: errNoCopy}, 0, 0))
	f.Add(encodeLoadRequest(key, 7, loadTerms{ask: &lease.Ask{Hosts: []string{"10.0.0.1", lease.Nobody}, Insisting: 1, Early: true}}))
	f.Add(encodeLoaded(&loaded{grant: lease.Grant{Told: 2, Wait: time.Second}}, 0, 0))
	f.Add(encodeNils(&lease.Nils{
		Key: key, Guard: lease.Guard{Fence: "token", Hidden: "digest"}, Holders: 2, Begins: true, Due: time.Second,
		Counts: []lease.Count{{Host: "10.0.0.1", N: 2, Life: time.Minute, Void: time.Second}},
	})[1:])
	f.Add(encodeChange(&changeNote{key: key, act: ActSetIfAbsent, owed: true, value: []byte("$1\r\nx\r\n"), set: lease.Set{Host: "10.0.0.1", Value: 7, TTL: time.Hour}})[1:])
	f.Add(encodePurge(p))
	f.Add(encodeScanRequest(p, 42))
	f.Add(appendInvalidation(appendInvalidation([]byte{noteInvalidate}, key, deleteOwed), local.KeyOf(0, ""), noFence))
	f.Add([]byte{noteInvalidate, fenceDeleted, 1, 'k'})
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))

	f.Fuzz(func(t *testing.T, message []byte) {
		newer := func(b []byte) []byte { return append(b, "a later field"...) }
		same := func(ok bool, got, want []any) {
			t.Helper()
			if !ok || !reflect.DeepEqual(got, want) {
				t.Fatalf("%+v came back as %+v (accepted: %v)", want, got, ok)
			}
		}
		if key, fingerprint, terms, ok := decodeLoadRequest(message); ok {
			if key != local.KeyOf(key.DB(), key.Name()) || terms.due < whenAbsent {
				t.Fatalf("accepted %q, %+v", key, terms)
			}
			key2, fingerprint2, terms2, ok := decodeLoadRequest(newer(encodeLoadRequest(key, fingerprint, terms)))
			same(ok, []any{key2, fingerprint2, terms2}, []any{key, fingerprint, terms})
		}
		const asked = local.Time(time.Hour)
		if l, took, ok := decodeLoaded(message, asked); ok {
			if l.expires < asked || l.expires > local.Never || took < 0 || l.kind >= value.Kinds || l.outcome > upstream.Refused {
				t.Fatalf("accepted %+v, %v", l, took)
			}
			l2, took2, ok := decodeLoaded(newer(encodeLoaded(l, took, asked)), asked)
			same(ok, []any{l2, took2}, []any{l, took})
		}
		d := decode(message)
		if nils := d.nils(); !d.Bad {
			lease.NewBook().Record(nils, asked)
			d = decode(newer(encodeNils(nils))[1:])
			nils2 := d.nils()
			same(!d.Bad, []any{nils2}, []any{nils})
		}
		d = decode(message)
		if n := d.change(); !d.Bad {
			d = decode(newer(encodeChange(n))[1:])
			n2 := d.change()
			same(!d.Bad, []any{n2}, []any{n})
		}
		if p, ok := decodePurge(message); ok {
			p2, ok := decodePurge(newer(encodePurge(p)))
			same(ok, []any{p2}, []any{p})
		}
		if p, scope, ok := decodeScanRequest(message); ok {
			p2, scope2, ok := decodeScanRequest(newer(encodeScanRequest(p, scope)))
			same(ok, []any{p2, scope2}, []any{p, scope})
		}

		var invalidations, drops2 []any
		var note []byte
		decodeInvalidations(message[min(len(message), 1):], func(key local.Key, kind byte) {
			invalidations, note = append(invalidations, key, kind), appendInvalidation(note, local.KeyOf(key.DB(), key.Name()), kind)
		})
		decodeInvalidations(note, func(key local.Key, kind byte) { drops2 = append(drops2, key, kind) })
		same(true, drops2, invalidations)
	})
}
