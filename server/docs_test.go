package server

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

var rewrite = flag.Bool("update", false, "rewrite the generated parts of docs/commands.md")

func TestCommandsPageMatchesTheTable(t *testing.T) {
	const path = "../docs/commands.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want := string(page)
	for name, text := range generatedParts() {
		part := regexp.MustCompile(`(?s)<!-- generated: ` + name + ` -->\n.*?<!-- end -->`)
		if !part.MatchString(want) {
			t.Fatalf("%s has no place for the part %q", path, name)
		}
		want = part.ReplaceAllLiteralString(want, "<!-- generated: "+name+" -->\n"+text+"<!-- end -->")
	}
	switch {
	case *rewrite:
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	case want != string(page):
		t.Errorf("%s is stale: run go test ./server -run CommandsPage -update", path)
	}
}

func generatedParts() map[string]string {
	isCached := func(c *command) bool { return c.read != nil || c.name == "type" }
	return map[string]string{
		"cached":       listOf(isCached),
		"kept":         listOf(func(c *command) bool { return c.is(keepsReply) }),
		"rows":         listOf(func(c *command) bool { return c.rows != nil }),
		"answered":     listOf(func(c *command) bool { return c.isOwn() && c.refusal == "" && !isCached(c) && !needsRedis(c) }),
		"differences":  tableOf("Difference", func(c *command) string { return c.differs }),
		"refused":      tableOf("Why", func(c *command) string { return c.refusal }),
		"replacing":    listOf(func(c *command) bool { return c.is(replaces) || c.stores != nil }),
		"not loading":  listOf(func(c *command) bool { return c.is(loadsNothing) || c.read != nil && c.read.noLoad }),
		"spread":       listOf(func(c *command) bool { return c.is(givesTTL) }),
		"alone":        listOf(func(c *command) bool { return c.alone != nil && !isCached(c) }),
		"every master": listOf(func(c *command) bool { return c.merge != nil && len(c.keys) == 0 && c.name != "touch" }),
		"any master":   listOf(func(c *command) bool { return c.is(anyMaster) && !c.isOwn() && c.name != "spublish" }),
		"filters":      listOf(func(c *command) bool { return c.script != nil }),
	}
}

func needsRedis(c *command) bool {
	return regexp.MustCompile(`^(wait|waitaof|watch|exec|post|host:|client\|unblock|(script|function)\|kill|.*subscribe)$`).MatchString(c.name)
}

func asTyped(c *command) string {
	return "`" + strings.ToUpper(strings.ReplaceAll(c.name, "|", " ")) + "`"
}

func listOf(belongs func(*command) bool) string {
	var names []string
	for _, c := range table {
		if belongs(c) {
			names = append(names, asTyped(c))
		}
	}
	return strings.Join(names, ", ") + "\n"
}

// tableOf has a row for each text, with the commands that share it.
func tableOf(heading string, textOf func(*command) string) string {
	var out strings.Builder
	fmt.Fprintf(&out, "| Command | %s |\n| --- | --- |\n", heading)
	seen := map[string]bool{"": true}
	for _, c := range table {
		if text := textOf(c); !seen[text] {
			seen[text] = true
			names := listOf(func(other *command) bool { return textOf(other) == text })
			fmt.Fprintf(&out, "| %s | %s |\n", strings.TrimSpace(names), strings.ToUpper(text[:1])+strings.TrimSuffix(text[1:], ".")+".")
		}
	}
	return out.String()
}
