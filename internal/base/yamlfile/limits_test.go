package yamlfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/yamlfile"
)

func TestTheNodeLimitIsExact(t *testing.T) {
	for text, nodes := range map[string]int{
		"a: b\nc:\n- d\n- e\n":               7,
		"{a: b, c: [d, e]}":                  7,
		`{"a":"b","c":["d","e"]} {"f": "g"}`: 10,
		"a: b\n---\nc: d\n":                  6,
		"- &x [a, b]\n- *x\n- *x\n":          10,
		"&x [a, b]\n---\n*x\n":               6,
		"- &x {a: b}\n- <<: *x\n":            9,
	} {
		if _, err := yamlfile.Documents([]byte(text), yamlfile.Limits{Nodes: nodes, TextMiB: 1}); err != nil {
			t.Errorf("%q with a limit of %d: %v", text, nodes, err)
		}
		_, err := yamlfile.Documents([]byte(text), yamlfile.Limits{Nodes: nodes - 1, TextMiB: 1})
		if want := fmt.Sprintf("limit of %d YAML nodes", nodes-1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error %v, want %q", text, err, want)
		}
	}
}

func TestAFileOverALimitIsRefused(t *testing.T) {
	const nodes, depth = "limit of 1000 YAML nodes", "limit of 100 levels"
	// The parser would report this, so a limit's error shows that the file was not parsed.
	const unparsable = "\n@"
	merges := "- &m0 {a: b}\n"
	for i := range 40 {
		merges += fmt.Sprintf("- &m%d {<<: [*m%d, *m%[2]d]}\n", i+1, i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"list items":          {strings.Repeat("- a\n", 1001) + unparsable, "line 1001: the file is over the " + nodes},
		"rare line breaks":    {strings.Repeat("-\u2028", 1001) + unparsable, nodes},
		"items on one line":   {"[" + strings.Repeat("a,", 1001) + unparsable, nodes},
		"keys":                {strings.Repeat("a:\n", 501) + unparsable, nodes},
		"explicit keys":       {strings.Repeat("?\n", 501) + unparsable, nodes},
		"documents":           {strings.Repeat("---\n", 1001) + unparsable, nodes},
		"JSON documents":      {strings.Repeat("{}", 1001) + unparsable, nodes},
		"comments":            {strings.Repeat("#\n\n", 501) + unparsable, nodes},
		"nested lists":        {strings.Repeat("- ", 101) + unparsable, depth},
		"nested JSON":         {strings.Repeat("[", 101) + strings.Repeat("]", 101), depth},
		"nested brackets":     {strings.Repeat("[", 101) + "a" + strings.Repeat("]", 101), depth},
		"an alias of itself":  {"&a [*a]", depth},
		"aliases of aliases":  {merges, "line 8: the file is over the " + nodes},
		"a long aliased text": {"- &a " + strings.Repeat("x", 1<<19) + "\n- *a\n- *a", "line 3: the file is over the limit of 1 MiB"},
		"a tag directive":     {"%TAG !a! long\n---\n!a!b c", "line 1: %TAG directives are not supported"},
	} {
		_, err := yamlfile.Documents([]byte(c.text), yamlfile.Limits{Nodes: 1000, TextMiB: 1})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: error %v, want %q", name, err, c.want)
		}
	}
}
