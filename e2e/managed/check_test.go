package managed_test

import (
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestCheckSaysWhatAServerLacks(t *testing.T) {
	t.Parallel()
	for command, remedy := range map[string]string{
		"HELLO":      "needs HELLO and RESP3",
		"CLIENT":     "set upstream.tracking to false",
		"EVAL":       "a server without scripts cannot be used",
		"EVAL_RO":    "a server without scripts cannot be used",
		"COMMAND":    "cannot tell a command's keys",
		"SSUBSCRIBE": "queues reports without limit",
		"UNLINK":     "Give UNLINK its own name back",
		"MULTI":      "Give MULTI its own name back",
		"MEMORY":     "no plain hash is copied whole",
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			redis := testbed.StartRedis(t, testbed.Password("hunter2"), testbed.Args("--rename-command", command, "OTHER"))
			if out := expectCheck(t, config("url: %s", redis.URL())+patterns(t), command == "MEMORY", remedy); strings.Contains(out, "hunter2") {
				t.Errorf("check shows the password:\n%s", out)
			}
		})
	}
}

func TestErrorThatRepeatsThePasswordIsNotShown(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Args("--rename-command", "HELLO", "A", "--rename-command", "AUTH", "B"))
	if out := expectCheck(t, config("cluster: {addrs: [%s]}, password: hunter2", redis.Addr), false, "ERR"); strings.Contains(out, "hunter2") {
		t.Errorf("check shows the password:\n%s", out)
	}
}
