//go:build browser

// Package browser drives the console in headless Chromium. Its tests use each screen and each control as a person
// would, against a real API server, agent and server.
package browser

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/chromedp/chromedp"

	"github.com/sluice/sluice/test/harness"
)

// Browser is a running Chromium.
type Browser struct {
	ctx context.Context //nolint:containedctx // It is chromedp's handle.
}

// Start runs the chromium on PATH until the test ends.
func Start(t harness.TB) *Browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v; on Debian: apt-get install chromium", err)
	}
	home := t.TempDir()
	allocator, release := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()),
		chromedp.ExecPath(path), chromedp.Headless, chromedp.UserDataDir(filepath.Join(home, "profile")),
		chromedp.Env("HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // The sandbox refuses to run as root.
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true), chromedp.NoFirstRun, chromedp.DisableGPU,
		chromedp.Flag("disable-dev-shm-usage", true),        // A container's is too small.
		chromedp.Flag("force-prefers-reduced-motion", true), // With no GPU, a spinner keeps a core busy.
	)
	ctx, stop := chromedp.NewContext(allocator)
	t.Cleanup(func() {
		stop()
		release()
	})
	harness.Check(t, chromedp.Do(ctx))
	return &Browser{ctx}
}
