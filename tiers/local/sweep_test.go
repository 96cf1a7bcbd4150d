package local

import (
	"strconv"
	"testing"
	"time"

	"tiercache/conf"
)

// unswept is a cache whose background sweep never comes.
func unswept() *fixture {
	c := New(conf.L1{Memory: 1 << 20, MaxAge: time.Hour})
	c.Close()
	return &fixture{Cache: c, source: c.NewSource()}
}

func only(name string) Rule {
	return Rule{Name: name, Keys: func(key Key) bool { return key.Name() == name }}
}

func TestRulesAtTheirBoundRemoveOnlyWhatTheyCover(t *testing.T) {
	f := unswept()
	f.put("bystander", someBody)
	f.put("fallback", someBody)
	doubt := only("fallback")
	doubt.Doubt = true
	f.Outdate(doubt)
	for n := 2; n <= 2*maxRules+1; n++ {
		name := strconv.Itoa(n)
		f.put(name, someBody)
		f.Outdate(only(name))
		if waiting := len(f.currentRules()); waiting != n%maxRules {
			t.Fatalf("%d of %d rules wait, want %d", waiting, n, n%maxRules)
		}
		if f.Peek(KeyOf(0, name)) != nil {
			t.Fatalf("rule %d left its copy", n)
		}
		if e := f.Peek(KeyOf(0, "bystander")); e == nil || e.Doubted() {
			t.Fatalf("rule %d took a copy that none covers", n)
		}
		if e := f.Peek(KeyOf(0, "fallback")); e == nil || !e.Doubted() {
			t.Fatalf("after rule %d the fallback is %+v", n, e)
		}
	}
}

func TestRepeatedRuleWaitsOnce(t *testing.T) {
	f := unswept()
	for range 200 {
		f.put("k", someBody)
		f.Outdate(only("k"))
		if waiting, e := len(f.currentRules()), f.Peek(KeyOf(0, "k")); waiting != 1 || e != nil {
			t.Fatalf("%d rules wait, and leave %+v", waiting, e)
		}
	}
}

func TestRuleStandsForNoneThatDiffers(t *testing.T) {
	k, other := only("k").Keys, only("other").Keys
	for name, rules := range map[string][2]Rule{
		"a doubt after a removal": {only("k"), {Name: "k", Keys: k, Doubt: true}},
		"no names":                {{Keys: k}, {Keys: other}},
	} {
		f := unswept()
		f.put("k", someBody)
		f.Outdate(rules[0])
		f.Outdate(rules[1])
		if f.Peek(KeyOf(0, "k")) != nil {
			t.Errorf("%s: the copy is back", name)
		}
	}
}
