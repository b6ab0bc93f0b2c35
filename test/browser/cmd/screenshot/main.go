//go:build browser

// Screenshot takes docs/console.png: the console's first screen, as `make dev` shows it.
package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/test/browser"
	"github.com/sluice/sluice/test/harness"
)

func main() {
	os.Exit(harness.Main(func(t harness.TB) {
		console := harness.FreeAddr(t)
		dev := harness.NewProgram(t, harness.Build(t, "./test/demo"), []string{"-stay", "-listen", harness.FreeAddr(t), "-web-listen", console}, nil)
		dev.Command.Dir = harness.Root(t)
		dev.Launch(t)
		harness.Eventually(t, "the demo to start", func() bool { return strings.Contains(dev.Log(), "Ctrl-C") })

		tab := browser.Start(t).NewTab(t, "http://"+console)
		tab.Resize(1100, 560)
		tab.Prefer("light")
		tab.Open("/")
		tab.Await("#stuck", "db-1", "db-2")
		harness.Check(t, os.WriteFile(filepath.Join(harness.Root(t), "docs", "console.png"), tab.Screenshot(), 0o644))
		dev.Stop(t)
	}))
}
