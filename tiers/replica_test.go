package tiers

import (
	"reflect"
	"testing"
	"time"

	"tiercache/tiers/upstream"
)

func FuzzMarkers(f *testing.F) {
	sample := upstream.Markers{
		Has: upstream.Position{ID: "a", Offset: 7}, Needs: upstream.Position{ID: "a", Offset: 9},
		Age: time.Second, Everything: true, Buckets: []upstream.Bucket{0, 5, 300_000},
	}
	if got, ok := decodeMarkers(encodeMarkers(sample)); !ok || !reflect.DeepEqual(got, sample) {
		f.Fatalf("got %+v", got)
	}
	if _, ok := decodeMarkers(nil); ok {
		f.Fatal("a node that hands over nothing passes for one with no markers")
	}
	f.Add(encodeMarkers(sample))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if m, ok := decodeMarkers(encoded); ok {
			if again, _ := decodeMarkers(encodeMarkers(m)); !reflect.DeepEqual(again, m) {
				t.Errorf("%+v became %+v", m, again)
			}
		}
	})
}
