package resp

import (
	"encoding/hex"
	"strings"
)

const spaces = " \t\r\n\v\f"

func isSpace(c byte) bool { return strings.IndexByte(spaces, c) >= 0 }

// cutWord takes one word off an inline request, with redis-cli's rules for quotes.
func cutWord(line []byte) (word, rest []byte, ok bool) {
	word = []byte{}
	var quote byte
	for i := 0; i < len(line); i++ {
		c, after := line[i], line[i+1:]
		switch {
		case quote == 0 && isSpace(c):
			return word, after, true
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			return word, after, len(after) == 0 || isSpace(after[0])
		case c == '\\' && len(after) > 0 && (quote == '"' || quote == '\'' && after[0] == '\''):
			escaped, n := unescape(after)
			word, i = append(word, escaped), i+n
		default:
			word = append(word, c)
		}
	}
	return word, nil, quote == 0
}

// unescape decodes what follows a backslash, and says how many bytes that was.
func unescape(text []byte) (c byte, n int) {
	var decoded [1]byte
	if text[0] == 'x' && len(text) >= 3 {
		if _, err := hex.Decode(decoded[:], text[1:3]); err == nil {
			return decoded[0], 3
		}
	}
	if i := strings.IndexByte("nrtba", text[0]); i >= 0 {
		return "\n\r\t\b\a"[i], 1
	}
	return text[0], 1
}
