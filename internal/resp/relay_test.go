package resp

import (
	"bytes"
	"slices"
	"testing"
)

// inPieces gives next more and more of input, less what it has taken, and returns all that it took.
func inPieces(input []byte, piece int, next func([]byte) (int, bool, error)) (taken int, ended bool, err error) {
	for arrived := 0; !ended && err == nil && arrived < len(input); {
		arrived = min(arrived+piece, len(input))
		var n int
		n, ended, err = next(input[taken:arrived])
		taken += n
	}
	return taken, ended, err
}

func FuzzCutterAgreesWithScanner(f *testing.F) {
	for _, seed := range []string{"$3\r\nabc\r\n+OK\r\n", "*3\r\n$-1\r\n%1\r\n+a\r\n*0\r\n:1\r\n_\r\n", "|1\r\n+a\r\n+b\r\n$0\r\n\r\n", "*2\r\n$5\r\nab", "?"} {
		f.Add([]byte(seed), uint8(0))
		f.Add([]byte(seed), uint8(6))
	}
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		want, wantErr := new(Scanner).Next(input)
		got, ended, err := inPieces(input, int(piece)+1, (&Cutter{Left: 1}).Next)
		if ended != (want > 0) || ended && got != want || (err == nil) != (wantErr == nil) {
			t.Errorf("got %d, %v, %v; want %d, %v", got, ended, err, want, wantErr)
		}
	})
}

func FuzzRelayAgreesWithParser(f *testing.F) {
	for _, seed := range []string{"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$0\r\n\r\n*1", "*2\r\n$1\r\na\r\n$1\r\nbc\r\n", "*2\r\n$1\r\na\r\n:1\r\n", "*2\r\n$1\r\na\r\n$999\r\n"} {
		f.Add([]byte(seed), uint8(0))
		f.Add([]byte(seed), uint8(200))
	}
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		const limit = 100
		var parser Parser
		first := input[:bytes.IndexByte(input, '\n')+1]
		if n, err := parser.Next(first, limit); n > 0 || err != nil || len(first) == 0 || input[0] != '*' {
			return
		}
		want, wantErr := parser.Next(input, limit)
		_, start, count := Head(first, 1)
		var args [][]byte
		relay := Relay{End: count, Limit: limit - start, Wanted: func(int) bool { return true }, Show: func(arg []byte) { args = append(args, arg) }}
		got, ended, err := inPieces(input[start:], int(piece)+1, relay.Next)
		if ended != (want > 0) || (err == nil) != (wantErr == nil) || ended && (start+got+2 != want || !slices.EqualFunc(args, parser.Args, bytes.Equal)) {
			t.Errorf("got %d, %q, %v; want %d, %q, %v", start+got+2, args, err, want, parser.Args, wantErr)
		}
	})
}
