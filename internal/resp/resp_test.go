package resp

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// parseInSteps feeds the parser step bytes at a time, from a buffer that moves each time.
func parseInSteps(input []byte, step, limit int) (args [][]byte, n int, err error) {
	var p Parser
	for end := min(step, len(input)); ; end = min(end+step, len(input)) {
		if n, err = p.Next(bytes.Clone(input[:end]), limit); n > 0 {
			return p.Args, n, nil
		}
		if err != nil || end == len(input) {
			return nil, 0, err
		}
	}
}

var requests = []struct{ input, want string }{
	{"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", `["GET" "k"]`},
	{"*2\r\n$3\r\nget\r\n$0\r\n\r\n", `["get" ""]`},
	{"*0\r\n", `[]`},
	{"*-1\r\n", `[]`},
	{"\r\n", `[]`},
	{"PING\n", `["PING"]`},
	{`SET "a\x41\n b" 'it\'s' ""` + "\r\n", `["SET" "aA\n b" "it's" ""]`},
	{"SET \"a b\r\n", "Protocol error: unbalanced quotes in request"},
	{"SET \"a\"b\r\n", "Protocol error: unbalanced quotes in request"},
	{"*x\r\n", "Protocol error: invalid multibulk length"},
	{"*3000000000\r\n", "Protocol error: invalid multibulk length"},
	{"*1\r\n+PING\r\n", "Protocol error: expected '$', got '+'"},
	{"*1\r\n$-1\r\n", "Protocol error: invalid bulk length"},
	{"*1\r\n$2000\r\n", "Protocol error: invalid bulk length"},
	{"*1\r\n$1\r\nabc", "Protocol error: expected CRLF after a bulk string"},
	{strings.Repeat("a", 1025), "Protocol error: too big inline request"},
}

func TestRequestsParseTheSameHoweverTheyAreSplit(t *testing.T) {
	for _, c := range requests {
		for _, step := range []int{1, 3, len(c.input)} {
			args, n, err := parseInSteps([]byte(c.input), step, 1024)
			got := fmt.Sprintf("%q", args)
			if err != nil {
				got = err.Error()
			} else if n != len(c.input) {
				t.Errorf("%q in steps of %d: used %d bytes", c.input, step, n)
			}
			if got != c.want {
				t.Errorf("%q in steps of %d: got %s, want %s", c.input, step, got, c.want)
			}
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, c := range requests {
		f.Add([]byte(c.input), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		const limit = 2048
		args, n, err := parseInSteps(input, len(input), limit)
		split, splitN, splitErr := parseInSteps(input, int(step)+1, limit)
		if n != splitN || (err == nil) != (splitErr == nil) || !slices.EqualFunc(args, split, bytes.Equal) {
			t.Fatalf("whole: %q %d %v; split: %q %d %v", args, n, err, split, splitN, splitErr)
		}
		if key, getN := NextGet(input); getN > 0 {
			if getN != n || len(args) != 2 || !bytes.EqualFold(args[0], []byte("GET")) || !bytes.Equal(args[1], key) {
				t.Fatalf("NextGet: %q %d; Next: %q %d", key, getN, args, n)
			}
		}
		if again, _, _ := parseInSteps(AppendCommand(nil, args...), 1<<20, 1<<20); !slices.EqualFunc(args, again, bytes.Equal) {
			t.Fatalf("%q encodes as %q", args, again)
		}
	})
}

var replies = []string{
	"+OK\r\n", "-ERR no\r\n", ":-3\r\n", "$-1\r\n", "*-1\r\n", "_\r\n", "#t\r\n", ",1.5\r\n", "(123\r\n",
	"$4\r\na\r\nb\r\n", "=7\r\ntxt:abc\r\n", "!3\r\nERR\r\n", "*0\r\n", "~1\r\n:1\r\n",
	"%1\r\n+a\r\n*2\r\n:1\r\n_\r\n", ">2\r\n+invalidate\r\n_\r\n", "|1\r\n+ttl\r\n:3\r\n+value\r\n",
}

func scanInSteps(input []byte, step int) (int, error) {
	var s Scanner
	for end := min(step, len(input)); ; end = min(end+step, len(input)) {
		if n, err := s.Next(input[:end]); n > 0 || err != nil || end == len(input) {
			return n, err
		}
	}
}

func TestScannerFindsTheEndOfEveryKindOfReply(t *testing.T) {
	for _, reply := range replies {
		for _, step := range []int{1, 100} {
			if n, err := scanInSteps([]byte(reply+"+next\r\n"), step); n != len(reply) || err != nil {
				t.Errorf("%q in steps of %d: got %d, %v", reply, step, n, err)
			}
		}
	}
}

func FuzzReply(f *testing.F) {
	for _, reply := range replies {
		f.Add([]byte(reply), uint8(0))
	}
	f.Add([]byte("!-1\r\n"), uint8(0))
	f.Add([]byte("$-01\r\n"), uint8(0))
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		v, _, _ := ParseValue(input)
		if n, _ := scanInSteps(input, int(step)+1); n != len(v) {
			t.Fatalf("whole: %d bytes; split: %d", len(v), n)
		}
		inside := len(v.Bytes())
		for _, child := range v.Elements() {
			if inside += len(child); len(child) == 0 {
				t.Fatalf("%q has an empty child", v)
			}
		}
		if inside > len(v) {
			t.Fatalf("%q holds %d bytes", v, inside)
		}
	})
}
