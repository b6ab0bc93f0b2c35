package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/test/harness"
)

func TestAFileOverALimitIsRefusedByName(t *testing.T) {
	t.Parallel()
	aliases := "protectedNodes: [&a " + strings.Repeat("x", 40_000) + strings.Repeat(", *a", 10_000) + "]"
	items := strings.Repeat("- a\n", 2_000_000)
	for _, c := range []struct {
		command, file string
		code          int
		want          string
	}{
		{"policy check", aliases, 1, "limit of 1 MiB"},
		{"policy check", items, 1, "limit of 100000 YAML nodes"},
		{"apply -f", aliases, 2, "limit of 32 MiB"},
		{"apply -f", items, 2, "limit of 1000000 YAML nodes"},
		{"apply -f", items + items, 2, "larger than 8 MiB"},
		{"list --config", items, 2, "limit of 100000 YAML nodes"},
		{"drain n1 --local --policy", aliases, 2, "limit of 1 MiB"},
	} {
		path := filepath.Join(t.TempDir(), "big.yaml")
		harness.Check(t, os.WriteFile(path, []byte(c.file), 0o600))
		newShell(t).run(c.command+" "+path, c.code, path, c.want)
	}
}

func TestOneInterruptEndsTheWaitForAFile(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"apply -f", "policy check", "list --config", "drain n1 --local --policy", "drain n1 --local --kubeconfig"} {
		t.Run(command, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "fifo")
			harness.Check(t, syscall.Mkfifo(path, 0o600))
			p := newShell(t).sluice(command + " " + path).start()
			// This succeeds once sluice has opened the other end, and so is listening for signals.
			var writer *os.File
			harness.Await(t, func() (err error) {
				writer, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
				return err
			})
			defer writer.Close()
			p.interrupt().expect(130)
		})
	}
}
