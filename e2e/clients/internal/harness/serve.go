//go:build clients

package harness

import (
	"bufio"
	"fmt"
	"os"
	"strings"
)

// Serve is the other end of an [App], for one in Go. No request waits for another.
func Serve(answer func(operation, key, id string) (string, error)) {
	requests := bufio.NewScanner(os.Stdin)
	for requests.Buffer(nil, longestLine); requests.Scan(); {
		words := strings.Fields(requests.Text())
		go func() {
			if value, err := answer(words[0], words[1], words[2]); err != nil {
				fmt.Println("failed", words[2], err)
			} else {
				fmt.Println("ok", words[2], value)
			}
		}()
	}
}
