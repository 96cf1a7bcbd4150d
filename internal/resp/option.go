package resp

import "bytes"

// IsWord compares an argument with an ASCII word as Redis does an option: in any case, and only up to a NUL.
// A node that read options otherwise would miss the key in SORT k "STORE\0" other.
func IsWord(arg []byte, word string) bool {
	return (len(arg) == len(word) || len(arg) > len(word) && arg[len(word)] == 0) && bytes.EqualFold(arg[:len(word)], []byte(word))
}
