package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/policy"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

const defaults = `actions: ["drain", "delete", "taint", "uncordon", "drainPool", "cordon", "label", "inspect", "plan", "wait"]
protectedNodes: ["node-role.kubernetes.io/control-plane"]
protectedNamespaces: []
maxFallback: force-delete
minEvictionTimeout: 0s
maxConcurrentDrains: 10
maxUnavailable: null
noExecutePerZonePerMinute: 6
allowOutOfServiceTaint: false
writableLabelPrefixes: []
paused: false
windows: []
freezes: []
maxNodesPerHour: null
limits: []
maxPendingPods: null
deadlineDrainsPerHour: 0
deadNodeAfter: null
`

const cautious = `actions: ["drain", "uncordon"]
protectedNodes: ["!spot", "pool=system,tier=db"]
protectedNamespaces: ["kube-system", "storage"]
maxFallback: delete
minEvictionTimeout: 5m0s
maxConcurrentDrains: 3
maxUnavailable: 10%
noExecutePerZonePerMinute: 0
allowOutOfServiceTaint: true
writableLabelPrefixes: ["example.com/", "team-"]
paused: true
windows:
  - {days: [fri, sat], start: "22:00", end: "04:00", timeZone: Europe/Berlin}
freezes:
  - {from: 2026-12-20, to: 2027-01-04, timeZone: UTC}
maxNodesPerHour: 20
limits:
  - {nodes: "pool=db", maxUnavailable: 25%}
maxPendingPods: 50
deadlineDrainsPerHour: 5
deadNodeAfter: 20m0s
`

func parse(t *testing.T, text string) policy.Policy {
	t.Helper()
	parsed, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatalf("Parse(%q): %v", text, err)
	}
	return parsed
}

func TestAFileThatSaysNothingMeansTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\n", "\ufeff", "# nothing yet\r\n", "---\n", "{}", "null", "protectedNamespaces:\nmaxUnavailable:\n", defaults} {
		if diff := cmp.Diff(defaults, parse(t, text).String()); diff != "" {
			t.Errorf("Parse(%q) (-want +got):\n%s", text, diff)
		}
	}
}

func TestEveryKeyReachesItsField(t *testing.T) {
	p := parse(t, cautious)
	for key, ok := range map[string]bool{
		"actions":                   cmp.Equal(p.Actions, []string{"drain", "uncordon"}),
		"protectedNodes":            p.ProtectedNodes[0].Matches(labels.Set{}) && !p.ProtectedNodes[1].Matches(labels.Set{"pool": "system"}),
		"protectedNamespaces":       cmp.Equal(p.ProtectedNamespaces, []string{"kube-system", "storage"}),
		"maxFallback":               p.MaxFallback == v1.Fallback_FALLBACK_DELETE,
		"minEvictionTimeout":        p.MinEvictionTimeout == 5*time.Minute,
		"maxConcurrentDrains":       p.MaxConcurrentDrains.Of(100) == 3,
		"maxUnavailable":            p.MaxUnavailable.Of(59) == 5 && p.MaxUnavailable.Of(4) == 1,
		"noExecutePerZonePerMinute": p.NoExecutePerZonePerMinute == 0,
		"allowOutOfServiceTaint":    p.AllowOutOfServiceTaint,
		"writableLabelPrefixes":     cmp.Equal(p.WritableLabelPrefixes, []string{"example.com/", "team-"}),
		"paused":                    p.Paused,
		"windows":                   p.Windows[0].String() == "fri,sat 22:00-04:00 Europe/Berlin",
		"freezes":                   p.Freezes[0].String() == "2026-12-20 to 2027-01-04 UTC",
		"maxNodesPerHour":           p.MaxNodesPerHour == 20,
		"limits":                    p.Limits[0].Nodes.Matches(labels.Set{"pool": "db"}) && p.Limits[0].MaxUnavailable.Of(8) == 2,
		"maxPendingPods":            *p.MaxPendingPods == 50,
		"deadlineDrainsPerHour":     p.DeadlineDrainsPerHour == 5,
		"deadNodeAfter":             p.DeadNodeAfter == 20*time.Minute,
	} {
		if !ok {
			t.Errorf("%s was misread:\n%s", key, p)
		}
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cautious)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":           cautious,
		"CRLF":            strings.ReplaceAll(cautious, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + cautious,
		"UTF-16":          utf16,
		"comments":        "# für Zürich\n" + strings.ReplaceAll(cautious, "\n", "  # why\n\n"),
		"markers":         "---\n" + cautious + "---\n# nothing more\n",
		"no last newline": strings.TrimSpace(cautious),
		"no-break spaces": strings.ReplaceAll(cautious, ": ", ":\u00a0"),
		"quoted":          strings.NewReplacer(": 3", `: "3"`, "10%", `'10%'`, "true", `"true"`, ": 0", `: "0"`).Replace(cautious),
		"other spellings": strings.NewReplacer("true", "Yes", ": delete", ": Delete", "5m0s", "300s", "maxFallback", "max_fallback").Replace(cautious),
		"days and times":  strings.NewReplacer("[fri, sat]", "Friday-SAT", `"22:00"`, "22:00", `"04:00"`, "4:00", "2027-01-04", `"2027-1-4"`).Replace(cautious),
		"block list":      strings.Replace(cautious, ` ["kube-system", "storage"]`, "\n  - kube-system\n  - storage", 1),
	} {
		if diff := cmp.Diff(cautious, parse(t, text).String()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAnErrorNamesTheLineAndTheKey(t *testing.T) {
	for text, want := range map[string]string{
		"paused: true\nmaxUnavialable: 3":                               `line 2: unknown key "maxUnavialable"; did you mean "maxUnavailable"?`,
		"windows:\n- {start: 1320, end: 4:00, timeZone: UTC}":           `line 2: windows.start: "1320" is not a time of day`,
		"windows:\n- {start: 22:00, end: 4:00}":                         "line 2: windows: timeZone is missing",
		"windows:\n- {days: [], start: 1:00, end: 4:00, timeZone: UTC}": "line 2: windows: a window needs at least one day",
		"freezes:\n- {from: 01/02/2027, to: 2027-03-01, timeZone: UTC}": `line 2: freezes.from: "01/02/2027" is not a date`,
		"freezes:\n- {from: 2026-12-20, to: 2026-01-04, timeZone: UTC}": "line 2: freezes: the last day, 2026-01-04, is before the first",
		"limits:\n- {nodes: a, maxUnavailable: 0}":                      "line 2: limits.maxUnavailable:",
		"maxNodesPerHour: 0":                                            "line 1: maxNodesPerHour: 0 could mean",
		"deadNodeAfter: 0s":                                             "line 1: deadNodeAfter: must be at least 1m",
		"kind: ConfigMap":                                               `line 1: unknown key "kind"; expected one of actions, protectedNodes,`,
		"paused: true\n\npaused: false":                                 "line 3: paused: already set on line 1",
		"maxFallback: none\nmax_fallback: delete":                       "line 2: maxFallback: already set on line 1",
		"paused: false\n---\npaused: true":                              "line 3: a second document",
		"actions:\n- drain\n- delet":                                    `line 3: actions: unknown value "delet"; did you mean "delete"?`,
		"actions:\n# - drain":                                           "line 1: actions: the list is missing",
		"protectedNodes:":                                               "line 1: protectedNodes: the list is missing",
		`protectedNodes: ["a b"]`:                                       `line 1: protectedNodes: "a b" is not a label selector`,
		`protectedNodes: [""]`:                                          "line 1: protectedNodes: an empty selector",
		"protectedNodes:\n- pool: system":                               "line 2: protectedNodes: write a selector as text",
		"protectedNodes:\n- !spot, pool=a":                              "line 2: protectedNodes: a value that starts with ! needs quotes",
		"protectedNamespaces: [kube-*]":                                 `line 1: protectedNamespaces: "kube-*" is not a namespace's name`,
		"protectedNamespaces: a, b":                                     `line 1: protectedNamespaces: "a, b" is not a namespace's name`,
		"writableLabelPrefixes: [example.com/*]":                        `line 1: writableLabelPrefixes: "example.com/*" is not the start of a label key`,
		"writableLabelPrefixes: [example.com]":                          `line 1: writableLabelPrefixes: "example.com" looks like a domain`,
		`writableLabelPrefixes: [""]`:                                   "line 1: writableLabelPrefixes: an empty prefix",
		"maxFallback:":                                                  "line 1: maxFallback: the value is missing",
		"maxFallback: false":                                            `line 1: maxFallback: unknown value "false"`,
		"minEvictionTimeout: 300":                                       `line 1: minEvictionTimeout: "300" is not a duration with its unit`,
		"minEvictionTimeout: -1s":                                       `line 1: minEvictionTimeout: "-1s"`,
		"maxUnavailable: 0.1":                                           "line 1: maxUnavailable: ",
		"maxUnavailable: [3]":                                           "line 1: maxUnavailable: expected a single value",
		"maxConcurrentDrains: -1":                                       "line 1: maxConcurrentDrains: ",
		"noExecutePerZonePerMinute: -1":                                 `line 1: noExecutePerZonePerMinute: "-1" is not a whole number`,
		"paused: maybe\nallowOutOfServiceTaint: 2":                      "line 1: paused: \"maybe\" is not true or false\nline 2: allowOutOfServiceTaint: ",
		"```yaml\npaused: true\n```":                                    "line 1: found character that cannot start any token",
		"p\x00a\x00":                                                    "line 1: this is not UTF-8 text",
		"\ufeffpaused: true\n\n# f\xfcr":                                "line 3: this is not UTF-8 text",
		"paused:true":                                                   "line 1: expected keys and values",
		"paused: a: b":                                                  "line 1: mapping values are not allowed",
		"actions:\n\t- drain":                                           "line 2 is indented with a tab",
		"paused: true\n# f\xfcr":                                        "line 2: this is not UTF-8 text",
	} {
		got, err := policy.Parse([]byte(text))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): error %q does not contain %q", text, err, want)
		}
		if len(got.Actions) > 0 {
			t.Errorf("Parse(%q) failed, yet allows %v", text, got.Actions)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{defaults, cautious, "", "actions: &a [*a]", "? [a]\n: b", "<<: {paused: true}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := policy.Parse([]byte(text)); err == nil {
			if again := parse(t, first.String()); again.String() != first.String() {
				t.Errorf("wrote\n%s\nand read back\n%s", first, again)
			}
		}
	})
}

func TestAPolicyCanNameEveryNodeAndNamespaceOfTheLargestCluster(t *testing.T) {
	const node = "ip-10-0-0-1.eu-west-1.compute.internal"
	p := parse(t, "protectedNodes:\n- kubernetes.io/hostname in ("+strings.Repeat(node+", ", 5000)+"last)\n"+
		strings.Repeat("- kubernetes.io/hostname="+node+"\n", 5000)+
		"protectedNamespaces:\n"+strings.Repeat("- team-payments-production\n", 10_000))
	if len(p.ProtectedNodes) != 5001 || len(p.ProtectedNamespaces) != 10_000 {
		t.Errorf("read %d selectors and %d namespaces", len(p.ProtectedNodes), len(p.ProtectedNamespaces))
	}
}

func TestALongBadValueGetsAShortError(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for text, want := range map[string]string{
		"paused: " + long:              "is not true or false",
		"protectedNamespaces: " + long: "is not a namespace's name",
		"protectedNodes: " + long:      "is not a label selector",
		"protectedNodes: a in (b, " + strings.Repeat("-c, ", 1000) + "d)": `is not a label selector: value "-c"`,
	} {
		if _, err := policy.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 2000 {
			t.Errorf("Parse(%.40q): error %.2000q, want a short one with %q", text, err, want)
		}
	}
}
