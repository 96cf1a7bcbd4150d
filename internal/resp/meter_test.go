package resp

import (
	"slices"
	"testing"
)

func TestDataSize(t *testing.T) {
	for reply, want := range map[string]int{
		"$-1\r\n": 0, "_\r\n": 0, "*0\r\n": 0, "$0\r\n\r\n": 0, "-ERR no\r\n": 0, ":120\r\n": 3, "$4\r\n$9\r\n\r\n": 4,
		"*2\r\n*2\r\n$1\r\na\r\n,1.5\r\n%1\r\n+ok\r\n$-1\r\n": 6,
	} {
		if got := DataSize([]byte(reply)); got != want {
			t.Errorf("%q has %d bytes, want %d", reply, got, want)
		}
	}
}

func FuzzMeter(f *testing.F) {
	f.Add([]byte("$3\r\na\r\n\r\n"), []byte("*1\r\n"), uint8(0))
	f.Add([]byte("$99999999999999999999\r\n"), []byte{}, uint8(3))
	f.Fuzz(func(t *testing.T, a, b []byte, size uint8) {
		DataSize(a)
		var m Meter
		for part := range slices.Chunk(AppendCommand(nil, a, b), int(size)+1) {
			_, _ = m.Write(part)
		}
		if m.Bytes != len(a)+len(b) {
			t.Errorf("measured %d bytes of %d", m.Bytes, len(a)+len(b))
		}
	})
}
