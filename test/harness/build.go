package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/sluice/sluice/test/toolchain"
)

// Root returns the top of the checkout.
func Root(t TB) string {
	t.Helper()
	root, err := toolchain.Root()
	Check(t, err)
	return root
}

// Tool returns the path of a pinned tool, installing it if need be.
func Tool(t TB, tool toolchain.Tool) string {
	t.Helper()
	path, err := toolchain.Path(t.Context(), tool)
	Check(t, err)
	return path
}

// Binary returns the path of "sluice", "sluice-agent" or "sluice-server".
func Binary(t TB, name string) string {
	t.Helper()
	return Build(t, "./cmd/"+name)
}

var builds = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Build compiles a main package of this module, once per process, and with the
// race detector if this process has it.
func Build(t TB, pkg string) string {
	t.Helper()
	builds.Lock()
	defer builds.Unlock()
	if builds.paths[pkg] == "" {
		path, err := build(t.Context(), Root(t), pkg)
		Check(t, err)
		builds.paths[pkg] = path
	}
	return builds.paths[pkg]
}

// build writes to a fixed place, so that only the first of many test packages
// pays for the link.
func build(ctx context.Context, root, pkg string) (string, error) {
	dir, cgo := "test", "0"
	if hasRaceDetector() {
		dir, cgo = "test-race", "1"
	}
	path := filepath.Join(root, "bin", dir, filepath.Base(pkg))
	unlock, err := toolchain.Lock(path + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	// The flags are the Makefile's, so that what is tested and measured is what is shipped.
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags=grpcnotrace",
		fmt.Sprintf("-race=%t", hasRaceDetector()), "-o", path, pkg)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED="+cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
