package chaos_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/harness"
)

// An edit replaces the one place in a file that holds a text.
type edit struct{ file, with, without string }

// safeguards have the edits that break one promise, to show that the run notices.
// They reach the compiler as an overlay, so the product has no switch for them.
var safeguards = map[string][]edit{
	// Pods are deleted instead of evicted.
	"eviction": {{"handlers/internal/drain/send.go", "api.Evict(", "api.Delete("}},
	// A pod counts as gone once it has been told to stop: for the planner, and for the check that would catch its mistake.
	"termination-wait": {
		{"handlers/internal/plan/next.go", "p.remaining++", "if t.StoppingSince.IsZero() {\np.remaining++\n}"},
		{"handlers/internal/report/status.go", "check.Pods = append(check.Pods, v.Pod.Pod)", "if v.Pod.StoppingSince.IsZero() {\ncheck.Pods = append(check.Pods, v.Pod.Pod)\n}"},
	},
	// A drain that fails or is canceled forgets the pods that it detached.
	"reattach": {{"handlers/internal/replace/giveback.go", "	var group errgroup.Group\n", "	var group errgroup.Group\npods = nil\n"}},
	// Neither the agent nor the server knows a safe result from any other, so one that missed its lease is recorded.
	"late-result": {{"internal/base/spec/safe.go", "return status.GetSafeToPowerOff() ||", "return false &&"}},
}

func TestEverySafeguardIsStillWhereItsEditExpectsIt(t *testing.T) {
	for name := range safeguards {
		overlayWithout(t, name)
	}
}

// overlayWithout writes the edited files, and returns where each is by the path of its original.
func overlayWithout(t *testing.T, name string) map[string]string {
	t.Helper()
	edits, known := safeguards[name]
	if !known {
		t.Fatalf("-without takes one of %q", slices.Sorted(maps.Keys(safeguards)))
	}
	overlay := map[string]string{}
	for _, e := range edits {
		path := filepath.Join(harness.Root(t), e.file)
		original, err := os.ReadFile(path)
		harness.Check(t, err)
		if n := strings.Count(string(original), e.with); n != 1 {
			t.Fatalf("%s holds %q %d times, want once", e.file, e.with, n)
		}
		overlay[path] = filepath.Join(t.TempDir(), "edited.go")
		source := strings.Replace(string(original), e.with, e.without, 1)
		harness.Check(t, os.WriteFile(overlay[path], []byte(source), 0o600))
	}
	return overlay
}

// buildWithout returns a folder with the agent and the server.
func buildWithout(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	overlay := filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": overlayWithout(t, name)})
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(overlay, replacements, 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-tags=grpcnotrace", "-overlay", overlay, "-o", dir, "./cmd/sluice-agent", "./cmd/sluice-server")
	build.Dir = harness.Root(t)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return dir
}
