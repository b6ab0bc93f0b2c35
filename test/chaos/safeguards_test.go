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

// safeguards are edits that each break one promise, to show that the run notices.
// They reach the compiler as an overlay, so the product has no switch for them.
var safeguards = map[string]struct{ file, with, without string }{
	// Pods are deleted instead of evicted.
	"eviction": {"handlers/internal/drain/send.go", "api.Evict(", "api.Delete("},
	// A pod counts as gone once it has been told to stop.
	"termination-wait": {"handlers/internal/plan/next.go", "p.remaining++", "if t.StoppingSince.IsZero() {\np.remaining++\n}"},
	// A drain that fails or is canceled forgets the pods that it detached.
	"reattach": {"handlers/internal/replace/giveback.go", "	var group errgroup.Group\n", "	var group errgroup.Group\npods = nil\n"},
	// Neither the agent nor the server knows a safe result from any other, so one that missed its lease is recorded.
	"late-result": {"internal/base/spec/safe.go", "return status.GetSafeToPowerOff() ||", "return false &&"},
}

func TestEverySafeguardIsStillWhereItsEditExpectsIt(t *testing.T) {
	for name := range safeguards {
		sourceWithout(t, name)
	}
}

func sourceWithout(t *testing.T, name string) (path, source string) {
	t.Helper()
	edit, known := safeguards[name]
	if !known {
		t.Fatalf("-without takes one of %q", slices.Sorted(maps.Keys(safeguards)))
	}
	path = filepath.Join(harness.Root(t), edit.file)
	original, err := os.ReadFile(path)
	harness.Check(t, err)
	if n := strings.Count(string(original), edit.with); n != 1 {
		t.Fatalf("%s holds %q %d times, want once", edit.file, edit.with, n)
	}
	return path, strings.Replace(string(original), edit.with, edit.without, 1)
}

// buildWithout returns a folder with the agent and the server.
func buildWithout(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	edited, overlay := filepath.Join(dir, "edited.go"), filepath.Join(dir, "overlay.json")
	path, source := sourceWithout(t, name)
	harness.Check(t, os.WriteFile(edited, []byte(source), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(overlay, replacements, 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-tags=grpcnotrace", "-overlay", overlay, "-o", dir, "./cmd/sluice-agent", "./cmd/sluice-server")
	build.Dir = harness.Root(t)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return dir
}
