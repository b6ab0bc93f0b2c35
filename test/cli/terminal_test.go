package cli_test

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/creack/pty"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
)

// onTerminal starts a process on a terminal of 80 columns, whose keyboard it returns. The screen is p.stderr.
func onTerminal(t *testing.T, p *process) (keyboard io.Writer) {
	t.Helper()
	p.cmd.Stdout, p.cmd.Stderr = nil, nil
	terminal, err := pty.StartWithSize(p.cmd, &pty.Winsize{Cols: 80, Rows: 24})
	harness.Check(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	go func() { _, _ = io.Copy(&p.stderr, terminal) }()
	return terminal
}

func TestATerminalGetsWhatItCanShow(t *testing.T) {
	_, f, sh := setUp(t)
	id := sh.run("drain --no-wait "+blockedNode(f), 0).line()
	defer sh.run("cancel "+id, 0)

	bar, color := regexp.MustCompile(`░+ +0/1 pods`), regexp.MustCompile(`\x1b\[\d+m`)
	for _, c := range []struct {
		env        []string
		bar, color bool
	}{
		{[]string{"TERM=xterm"}, true, true},
		{[]string{"TERM=xterm", "NO_COLOR=1"}, true, false},
		{[]string{"TERM=dumb"}, false, false},
	} {
		watch := sh.with(c.env...).sluice("watch " + id)
		keyboard := onTerminal(t, watch)
		watch.await("keep-web")
		_, err := io.WriteString(keyboard, "\x03") // Ctrl-C
		harness.Check(t, err)
		screen := watch.await("sluice cancel " + id).expect(130).all()
		if bar.MatchString(screen) != c.bar || color.MatchString(screen) != c.color {
			t.Errorf("%v: want bar %t and color %t in %q", c.env, c.bar, c.color, screen)
		}
	}
}

func TestGetOnAPoolFitsTheTerminalAndStartsWithTheCause(t *testing.T) {
	_, f, sh := setUp(t)
	node := blockedNode(f)
	id := sh.run("drain --no-wait --timeout 1s --max-unavailable 100% -l "+corev1.LabelHostname+"="+node, 0).line()
	sh.run("watch "+id, 1)

	get := sh.with("TERM=xterm").sluice("get " + id)
	onTerminal(t, get)
	screen := get.await("DisruptionBudget keep-web").expect(0).all()
	for line := range strings.SplitSeq(screen, "\r\n") {
		if utf8.RuneCountInString(line) > 80 {
			t.Errorf("too wide: %s", line)
		}
	}
	top, _, _ := strings.Cut(screen, "Message:")
	if !strings.Contains(top, "keep-web") || !strings.Contains(top, "--replace-first") || !regexp.MustCompile(`POD\s+NODE\s+OUTCOME`).MatchString(screen) {
		t.Errorf("want the cause and its remedy first, and each pod's node:\n%s", screen)
	}
}
