package process_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/process"
)

// The test binary also plays a parent, and that parent's child, which listens on
// a port for as long as it lives.
func TestMain(m *testing.M) {
	role := os.Getenv("ROLE")
	if role == "" {
		os.Exit(m.Run())
	}
	if err := play(role); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	time.Sleep(5 * time.Minute)
}

func play(role string) error {
	if role == "child" {
		_, err := net.Listen("tcp", os.Getenv("ADDR"))
		return err
	}
	dir, err := process.TempDir("test")
	if err != nil {
		return err
	}
	_, err = process.Start(process.Command{Path: os.Args[0], Env: append(os.Environ(), "ROLE=child"), LogFile: filepath.Join(dir, "log")})
	return err
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting for:", what)
		}
	}
}

func TestAKilledParentLeavesNoChildAndNoFile(t *testing.T) {
	addr, err := process.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	tmp := t.TempDir()
	parent, err := process.Start(process.Command{
		Path: os.Args[0], Env: append(os.Environ(), "ROLE=parent", "ADDR="+addr, "TMPDIR="+tmp, "GOGC=off"),
		LogFile: filepath.Join(t.TempDir(), "log"),
	})
	if err != nil {
		t.Fatal(err)
	}
	childLives := func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}
	hasFiles := func() bool {
		entries, _ := os.ReadDir(tmp)
		return len(entries) > 0
	}
	eventually(t, "the child and its files", func() bool { return childLives() && hasFiles() })

	parent.Kill()
	eventually(t, "the child to die", func() bool { return !childLives() })
	eventually(t, "the files to go", func() bool { return !hasFiles() })
}

func TestStopReportsAnUncleanEnd(t *testing.T) {
	for script, want := range map[string]string{
		`trap "" TERM`:                   "ignored SIGTERM",
		`trap "echo sorry; exit 3" TERM`: "exit status 3:\nready\nsorry",
		`trap "exit 0" TERM`:             "<nil>",
	} {
		log := filepath.Join(t.TempDir(), "log")
		p, err := process.Start(process.Command{Path: "/bin/sh", Args: []string{"-c", script + "; echo ready; while :; do sleep 0.05; done"}, LogFile: log})
		if err != nil {
			t.Fatal(err)
		}
		eventually(t, "the trap", func() bool {
			out, _ := os.ReadFile(log)
			return len(out) > 0
		})
		grace := time.Minute
		if strings.HasPrefix(want, "ignored") {
			grace = 100 * time.Millisecond
		}
		if got := fmt.Sprint(p.Stop(grace)); !strings.Contains(got, want) || p.Running() {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}
