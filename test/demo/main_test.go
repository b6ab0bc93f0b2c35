package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/harness"
)

func TestTheTourEndsAsItSays(t *testing.T) {
	t.Parallel()
	out := harness.Run(t, "", nil, harness.Build(t, "./test/demo"))
	end := out[strings.LastIndex(out, showPods):]
	for pattern, want := range map[string]int{
		`(?m)^(web|legacy|shop)-\S+ +n3$`:                  5,
		`(?m)^(web|legacy|shop)-\S+ +n[12]$`:               0,
		`(?i)\bsucceeded\b`:                                5,
		`(?m)^rollout \w+ succeeded .* 2 of 2 nodes done$`: 1,
	} {
		if got := len(regexp.MustCompile(pattern).FindAllString(end, -1)); got != want {
			t.Errorf("%d matches of %s, want %d, in:\n%s", got, pattern, want, end)
		}
	}
}

func TestTheLinesToPasteWork(t *testing.T) {
	t.Parallel()
	// The demo builds these itself, but a first build must not count against the wait for it.
	for _, program := range []string{"./cmd/sluice", "./cmd/sluice-agent", "./cmd/sluice-server", "./examples/hook"} {
		harness.Build(t, program)
	}
	dev := harness.NewProgram(t, harness.Build(t, "./test/demo"), []string{"-stay", "-listen", harness.FreeAddr(t), "-web-listen", harness.FreeAddr(t)}, nil)
	dev.Command.Dir = harness.Root(t)
	dev.Launch(t)
	harness.Eventually(t, "the invitation", func() bool { return strings.Contains(dev.Log(), "Ctrl-C") || !dev.Process().Running() })

	lines := regexp.MustCompile(`(?m)^  .*\n`).FindAllString(dev.Log(), -1)
	home := t.TempDir()
	out := harness.Run(t, home, []string{"HOME=" + home, "XDG_CONFIG_HOME=" + home}, "/bin/sh", "-ec", strings.Join(lines, ""))
	if got := strings.Count(out, "SchedulingDisabled"); got != 2 {
		t.Errorf("%d nodes are cordoned, want 2:\n%s", got, out)
	}

	dev.HTTPAddr = regexp.MustCompile(`http://([\d.:]+)`).FindStringSubmatch(dev.Log())[1]
	harness.Await(t, func() error {
		overview, err := dev.Get(t, "/")
		if err == nil && (!strings.Contains(overview, "shop/ledger") || !strings.Contains(overview, "Reboot pool=green")) {
			return fmt.Errorf("the console lacks the stuck drain or the rollout:\n%s", overview)
		}
		return err
	})
	dev.Stop(t)
}
