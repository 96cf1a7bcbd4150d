package upstream

import (
	"slices"
	"testing"
)

func TestSlotlessMasters(t *testing.T) {
	const nodes = `a 10.0.0.1:7000@17000,a.internal master - 0 0 1 connected 0-16383 [5->-b]
b :7001@17001,b.internal myself,master - 0 0 0 connected [5-<-a]
c fd00::3:7002@17002,,shard-id=c master - 0 0 0 connected
d 10.0.0.4:7003@17003 master,fail - 0 0 2 disconnected
e 10.0.0.5:7004@17004 slave a 0 0 1 connected
f :0@0 master,noaddr - 0 0 0 disconnected
g 10.0.0.7:7006@17006 handshake - 0 0 0 connected
`
	for byHostname, want := range map[bool][]string{
		false: {"10.0.0.2:7001", "[fd00::3]:7002"},
		true:  {"b.internal:7001", "[fd00::3]:7002"},
	} {
		if got := slotlessMasters(nodes, "10.0.0.2:7001", byHostname); !slices.Equal(got, want) {
			t.Errorf("by hostname %v: got %q, want %q", byHostname, got, want)
		}
	}
}
