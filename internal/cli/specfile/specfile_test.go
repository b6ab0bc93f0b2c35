package specfile_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/specfile"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	drainJSON = `{"nodeName": "n1", "drainNode": {"evictionTimeout": "600s", "fallback": "FALLBACK_FORCE_DELETE", "replaceFirst": true}}`
	drainYAML = "nodeName: n1\ndrainNode:\n  evictionTimeout: 10m\n  fallback: force-delete\n  replaceFirst: true\n"
	drain     = `{"spec": ` + drainJSON + `}`
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, c := range map[string]struct {
		file string
		want []string
	}{
		"YAML":            {drainYAML, []string{drain}},
		"JSON":            {drainJSON, []string{drain}},
		"JSON with tabs":  {strings.NewReplacer("{", "{\n\t", ", ", ",\n\t").Replace(drainJSON), []string{drain}},
		"Windows":         {"\ufeff" + strings.ReplaceAll(drainYAML, "\n", " \r\n"), []string{drain}},
		"proto names":     {`{node_name: n1, drain_node: {eviction_timeout: 600s, fallback: 3, replace_first: "yes"}}`, []string{drain}},
		"documents":       {"---\n" + drainYAML + "---\n# none\n---\n" + drainJSON + "\n---\n", []string{drain, drain}},
		"JSON lines":      {drainJSON + "\n" + drain + "\n", []string{drain, drain}},
		"JSON escapes":    {`{"nodeName": "n1", "note": "a\/b \\/ \ud83d\ude00", "drainNode": {}}`, []string{`{"spec": {"nodeName": "n1", "note": "a/b \\/ 😀", "drainNode": {}}}`}},
		"a list":          {"[" + drainJSON + ",\n" + drain + "]", []string{drain, drain}},
		"a whole request": {`{cluster: prod, requestId: 7, ttl: 5m, spec: ` + drainJSON + `}`, []string{`{"cluster": "prod", "requestId": "7", "ttl": "300s", "spec": ` + drainJSON + `}`}},
		"a bare kind":     {"nodeName: n1\nuncordonNode:\n", []string{`{"spec": {"nodeName": "n1", "uncordonNode": {}}}`}},
		"null is unset":   {`{"nodeName": "n1", "drainNode": null, "deleteNode": {"drain": null}}`, []string{`{"spec": {"nodeName": "n1", "deleteNode": {}}}`}},
		"a number":        {"drainPool: {nodeSelector: a=b, maxUnavailable: 3}", []string{`{"spec": {"drainPool": {"nodeSelector": "a=b", "maxUnavailable": "3"}}}`}},
		"text stays as typed": {
			"nodeName: 010\ntaintNode:\n  add: {key: v, value: 1.10, effect: NoSchedule}\n  ifReadyStatus: [False]\n",
			[]string{`{"spec": {"nodeName": "010", "taintNode": {"add": [{"key": "v", "value": "1.10", "effect": "NoSchedule"}], "ifReadyStatus": ["False"]}}}`},
		},
	} {
		want := make([]*sluicev1.CreateActionRequest, len(c.want))
		for i, text := range c.want {
			want[i] = &sluicev1.CreateActionRequest{}
			if err := protojson.Unmarshal([]byte(text), want[i]); err != nil {
				t.Fatal(err)
			}
		}
		got, err := specfile.Parse([]byte(c.file))
		if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
			t.Errorf("%s: error %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestAnErrorNamesItsLine(t *testing.T) {
	for file, want := range map[string]string{
		drainJSON + "\n\n{\n\"nodeNmae\": 1}":                     `line 4: unknown key "nodeNmae"`,
		"// why\n" + drainJSON:                                    "line 2: mapping values are not allowed",
		drainJSON + "\n{\"nodeNa":                                 "line 2: ",
		drainJSON + "\n\"n2":                                      "line 2: ",
		"[\n" + drainJSON + ",\n{\"note\":\n\"\\/\",\n\"x\": 1}]": `line 5: unknown key "x"`,
		strings.Repeat(drainJSON+"\n", 2) + `{"nodeName": "n3",}`: "line 3: this is not valid JSON",
		drainJSON + "\n{\"nodeName\": \"n2\",":                    "line 2: this is not valid JSON",
		strings.Repeat("[", 1<<20):                                "line 1: ",
		"# nothing":                                               "no actions",
		"nodeName: n1":                                            "line 1: kind: set one of",
		drainYAML + "dryRnu: true":                                `line 6: unknown key "dryRnu"; did you mean "dryRun"?`,
		drainYAML + "  dryRun: true":                              `line 6: drainNode: unknown key "dryRun"`,
		drainYAML + "dryRun:":                                     "line 6: dryRun: the value is missing",
		drainYAML + "nodeUid: ":                                   "line 6: nodeUid: the value is missing",
		drainYAML + drainYAML:                                     "line 6: nodeName: already set on line 1",
		drainYAML + "deleteNode: {}":                              "line 6: deleteNode: an action has one kind",
		drainYAML + "  deleteTimeout: 60":                         `line 6: drainNode.deleteTimeout: "60" is not a duration with its unit`,
		drainYAML + "  deleteTimeout: 0s":                         "line 6: drainNode.deleteTimeout: must not be zero",
		"nodeName: n1\ndrainNode: {fallback: 9}":                  `line 2: drainNode.fallback: unknown value "9"`,
		"nodeName: n1\nlabelNode:\n set:\n  a: b\n  a: c":         "line 5: labelNode.set.a: already set on line 4",
		"nodeName: n1\nlabelNode:\n set:\n  a: b c":               `line 4: labelNode.set.a: "b c" is not a label value`,
		"nodeName: n1\nlabelNode:\n set:\n  a:":                   "line 4: labelNode.set.a: the value is missing",
		"waitForNodes: {count: 4294967297}":                       "line 1: waitForNodes.count: 4294967297 is too large",
		"waitForNodes: {condition: redy}":                         `did you mean "ready"?`,
		"nodeName: n1\ndrainNode: false":                          "line 2: drainNode: expected keys and values",
		"nodeName: n1\ntaintNode:\n  ifReadyStatus:":              "line 3: taintNode.ifReadyStatus: the list is missing",
		"nodeName: n1\ntaintNode:\n add:\n - key: a b":            `line 4: taintNode.add.key: "a b" is not valid`,
		drainYAML + "---\n{ttl: 0s, spec: " + drainJSON + "}":     "line 7: ttl: must not be zero",
	} {
		if _, err := specfile.Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): error %q does not contain %q", file, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{drain, drainYAML, "- &a {spec: *a}", "spec:", "[null]", "taintNode: {add: [null, []]}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		requests, _ := specfile.Parse([]byte(file))
		for _, request := range requests {
			if err := spec.Validate(request.GetSpec()); err != nil {
				t.Errorf("Parse let through %v: %v", request, err)
			}
		}
	})
}

func TestAFileHoldsAsManyActionsAsMayWait(t *testing.T) {
	const actions = 10_000
	first := "- {nodeName: n1, note: &note " + strings.Repeat("x", 1024) + ", drainNode: &drain {evictionTimeout: 10m, podSelector: 'app in (a, b)'}}\n"
	for name, file := range map[string]string{
		"documents":  strings.Repeat("--- # Wave 3: kernel, kubelet\n"+drainYAML, actions),
		"JSON lines": strings.Repeat(drain+"\n", actions),
		"aliases":    first + strings.Repeat("- {nodeName: n2, note: *note, drainNode: *drain}\n", actions-1),
	} {
		if got, err := specfile.Parse([]byte(file)); len(got) != actions {
			t.Errorf("%s: %d actions, and error %v", name, len(got), err)
		}
	}
}
