package view_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
	"sigs.k8s.io/yaml"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// now is a minute after the times in testdata/actions.yaml, which count from when a synctest bubble begins.
var now = time.Date(2000, 1, 1, 0, 1, 0, 0, time.UTC)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *update {
		check(t, os.WriteFile(path, []byte(got), 0o600))
	}
	want, err := os.ReadFile(path)
	check(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s (-want +got); -update accepts the change:\n%s", path, diff)
	}
}

func fromYAML[M proto.Message](t *testing.T, text []byte, message M) M {
	t.Helper()
	data, err := yaml.YAMLToJSON(text)
	check(t, err)
	check(t, protojson.Unmarshal(data, message))
	return message
}

// load returns the samples of those names from testdata/actions.yaml.
func load(t *testing.T, names ...string) []*sluicev1.Action {
	t.Helper()
	data, err := os.ReadFile("testdata/actions.yaml")
	check(t, err)
	var samples map[string]json.RawMessage
	check(t, yaml.Unmarshal(data, &samples))
	actions := make([]*sluicev1.Action, len(names))
	for i, name := range names {
		actions[i] = fromYAML(t, samples[name], &sluicev1.Action{})
	}
	return actions
}

var endings = []string{"drained", "blocked", "left", "dryRun", "pool", "missing", "untainted", "stillCordoned"}

func TestEndings(t *testing.T) {
	var out bytes.Buffer
	for i, action := range load(t, endings...) {
		fmt.Fprintf(&out, "--- %s: stderr\n", endings[i])
		view.NewNarrator(&out, nil).Update(action)
		fmt.Fprintf(&out, "--- %s: stdout\n%s\n", endings[i], view.Result(action, 0))
	}
	golden(t, "endings", out.String())
}

func TestOnlyARealSuccessReadsAsOne(t *testing.T) {
	for state := range sluicev1.State(9) { // One past the last, as from a later release.
		for _, dryRun := range []bool{false, true} {
			action := load(t, "left")[0]
			action.Status.State, action.Spec.DryRun = state, dryRun
			got := view.Result(action, 0)
			if succeeded := state == sluicev1.State_STATE_SUCCEEDED && !dryRun; strings.Contains(got, "drained") != succeeded || strings.Contains(got, "safe") {
				t.Errorf("%s, dry run %t: %s", state, dryRun, got)
			}
		}
	}
}

func TestTables(t *testing.T) {
	actions := load(t, append([]string{"pending", "held"}, endings...)...)
	clusters := fromYAML(t, []byte(`clusters:
- {name: prod, createTime: "1999-12-01T00:00:00Z", uid: u1, agentId: agent-0, agentVersion: v1.2.0, lastSeenTime: "2000-01-01T00:00:55Z", unfinishedActions: 2}
- {name: staging, createTime: "2000-01-01T00:00:00Z"}`), &sluicev1.ListClustersResponse{}).GetClusters()
	tokens := fromYAML(t, []byte(`tokens:
- {id: 9c41, name: autoscaler, role: ROLE_WRITE, createTime: "1999-12-01T00:00:00Z", createdBy: admin}
- {id: 1b07, role: ROLE_AGENT, clusters: [prod], clusterUid: u1, expireTime: "2000-01-01T05:01:00Z"}
- {id: 77aa, role: ROLE_READ, clusters: [a, b], expireTime: "2000-01-01T00:00:00Z"}
- {id: e3d0, role: ROLE_ADMIN, revoked: true}`), &sluicev1.ListTokensResponse{}).GetTokens()

	var feed view.Feed
	var rows string
	for _, action := range load(t, "pending", "held", "held", "drained") {
		rows += feed.Add(action, now)
	}
	golden(t, "tables", strings.Join([]string{
		view.Actions(actions, now, false), view.Actions(actions[:3], now, true), rows, view.Describe(actions[1], now, 0),
		view.Clusters(clusters, now, false, 0), view.Clusters(clusters, now, true, 0), view.Tokens(tokens, now, false), view.Tokens(tokens, now, true),
	}, "\n"))
}

func TestAPipeGetsALineForEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		narrator := view.NewNarrator(&out, nil)
		for _, action := range load(t, "pending", "pending", "held", "held", "drained") {
			narrator.Update(action)
			time.Sleep(5 * time.Second)
			narrator.Tick()
		}
		narrator.Close()
		golden(t, "pipe", out.String())
	})
}

func terminal(width, height int, color bool) *view.Terminal {
	return &view.Terminal{Size: func() (int, int) { return width, height }, Color: color}
}

func TestATerminalGetsALiveViewThatErasesItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		narrator := view.NewNarrator(&out, terminal(80, 24, true))
		for _, action := range load(t, "pending", "held", "blocked") {
			narrator.Update(action)
			time.Sleep(20 * time.Second)
			narrator.Tick()
		}
		narrator.Close()
		golden(t, "terminal", strings.NewReplacer("\x1b", "␛", "\r", "␍\n").Replace(out.String()))
	})
}

var sequence = regexp.MustCompile(`\x1b\[\?7[hl]|\r\x1b\[\d+A\x1b\[J`)

func TestTheLiveViewFitsTheScreenAndHasNoColorUnlessAllowed(t *testing.T) {
	busy := load(t, "held")[0]
	busy.Status.Warnings = nil
	for i := range 100 {
		busy.Status.Pods = append(busy.Status.Pods, &sluicev1.PodReport{
			Name: strings.Repeat("long", 60), Outcome: sluicev1.Outcome_OUTCOME_BLOCKED, BlockedBy: []string{strings.Repeat("wide", i)},
			Since: timestamppb.New(time.Now().Add(-5*time.Hour - 59*time.Minute)),
		})
	}
	for _, size := range [][3]int{{80, 24, 1}, {80, 24, 5}, {80, 24, 40}, {60, 5, 1}, {200, 3, 2}} {
		width, height, count := size[0], size[1], size[2]
		var out bytes.Buffer
		narrator := view.NewNarrator(&out, terminal(width, height, false))
		for i := range count {
			action := proto.CloneOf(busy)
			action.Id, action.Spec.NodeName = fmt.Sprint(i), strings.Repeat("node", 30)
			narrator.Update(action)
		}
		narrator.Tick()
		lines := strings.Split(sequence.ReplaceAllString(out.String(), ""), "\n")
		if len(lines) > height || len(lines) < 2 {
			t.Errorf("%v: %d lines", size, len(lines))
		}
		for _, line := range lines {
			if utf8.RuneCountInString(line) > width || strings.Contains(line, "\x1b") {
				t.Errorf("%v: %q", size, line)
			}
		}
	}
}

const hostile = "\x1b]0;title\a\x1b[31m\u009b\u202e\u2028\x7f\r\nforged"

// poison appends hostile text to every string in a message.
func poison(message protoreflect.Message) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				if field.MapValue().Kind() == protoreflect.StringKind {
					value.Map().Set(key, protoreflect.ValueOfString(hostile))
				} else {
					value.Map().Set(protoreflect.ValueOfString(hostile).MapKey(), entry)
				}
				return true
			})
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len(); i++ {
				if field.Message() != nil {
					poison(list.Get(i).Message())
				} else {
					list.Set(i, protoreflect.ValueOfString(list.Get(i).String()+hostile))
				}
			}
		case field.Message() != nil:
			poison(value.Message())
		case field.Kind() == protoreflect.StringKind:
			message.Set(field, protoreflect.ValueOfString(value.String()+hostile))
		}
		return true
	})
}

func TestRemoteTextNeverDrivesTheTerminal(t *testing.T) {
	for _, action := range load(t, append([]string{"held", "failedPool", "listing", "plan", "unschedulable"}, endings...)...) {
		poison(action.ProtoReflect())
		var out bytes.Buffer
		for _, screen := range []*view.Terminal{nil, terminal(2000, 24, false)} {
			narrator := view.NewNarrator(&out, screen)
			narrator.Update(action)
			narrator.Sayf("%s", hostile)
		}
		encoded, err := view.Encode(view.JSON, action)
		check(t, err)
		asYAML, err := view.Encode(view.YAML, action)
		check(t, err)
		action.Spec.Note = "otherwise plain \u202e"
		plainYAML, err := view.EncodeList(view.YAML, "actions", []*sluicev1.Action{action})
		check(t, err)
		out.WriteString(asYAML + plainYAML + view.Nodes(action.GetStatus().GetNodePage(), now, true, 0))
		out.WriteString(view.Result(action, 0) + view.Describe(action, now, 0) + view.Actions([]*sluicev1.Action{action}, now, true) +
			new(view.Feed).Add(action, now) + encoded)

		for line := range strings.SplitSeq(sequence.ReplaceAllString(out.String(), ""), "\n") {
			if strings.ContainsAny(line, "\x1b\a\u009b\u202e\u2028\x7f\r") || strings.HasPrefix(line, "forged") {
				t.Fatalf("unescaped text in %q", line)
			}
		}
	}
}

func TestJSONAndYAMLReadBackExactly(t *testing.T) {
	action := load(t, "blocked")[0]
	poison(action.ProtoReflect())
	for _, format := range []view.Format{view.JSON, view.YAML} {
		text, err := view.Encode(format, action)
		check(t, err)
		if got := fromYAML(t, []byte(text), &sluicev1.Action{}); !proto.Equal(got, action) || strings.ContainsAny(text, "\x1b\u009b") {
			t.Errorf("%s:\n%s", format, text)
		}
	}
	asJSON, err := view.EncodeList(view.JSON, "actions", load(t, "missing"))
	check(t, err)
	asYAML, err := view.Encode(view.YAML, load(t, "missing")[0])
	check(t, err)
	golden(t, "encoded", asJSON+asYAML)
}

func TestGetSaysWhenASafeResultWasVerified(t *testing.T) {
	actions, verified := load(t, "drained", "pool"), timestamppb.New(now.Add(-42*time.Second))
	if got := view.Describe(actions[0], now, 0); strings.Contains(got, "Verified") {
		t.Errorf("a result with no verify_time reads:\n%s", got)
	}
	actions[0].Status.VerifyTime, actions[1].Status.Nodes[0].VerifyTime = verified, verified
	for i, want := range []string{"Power off:  safe\nVerified:   42s ago\n", " yes, 42s ago "} {
		if got := view.Describe(actions[i], now, 0); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestOnlyAnActionThatCordonsSaysSo(t *testing.T) {
	for name, want := range map[string]bool{"held": true, "stillCordoned": false, "untainted": false} {
		action := load(t, name)[0]
		action.Status.State, action.Status.Cordoned = sluicev1.State_STATE_RUNNING, true
		if got := narrate(action); strings.Contains(got, ": cordoned") != want {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestAPoolWithLongNamesFitsTheScreenAndCutsNoName(t *testing.T) {
	pool := load(t, "failedPool")[0]
	golden(t, "pool", view.Describe(pool, now, 80))
	for width := 70; width < 160; width++ {
		got := view.Describe(pool, now, width)
		for line := range strings.SplitSeq(got, "\n") {
			if utf8.RuneCountInString(line) > width {
				t.Errorf("wider than %d: %s", width, line)
			}
		}
		if diff := cmp.Diff(strings.Fields(view.Describe(pool, now, 0)), strings.Fields(got)); diff != "" {
			t.Errorf("at %d columns (-want +got):\n%s", width, diff)
		}
	}
}
