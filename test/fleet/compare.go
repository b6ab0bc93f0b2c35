package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sluice/sluice/test/harness"
)

// measureRatio gives each server a new database and a fleet of its own, one after the other.
func measureRatio(t harness.TB, s settings, db database, out io.Writer) {
	sustained := func(label, program string) (perSecond float64) {
		harness.Scope(t, func(t harness.TB) {
			ctx, f := startFleet(t, s, program, db)
			perSecond = f.measureFlatOut(ctx, t, label, s.flatOut, out)
		})
		return perSecond
	}
	other, own := sustained("the other server", s.against), sustained("this server", s.server)
	fmt.Fprintf(out, "  this server sustains %.2f times what the other does\n", own/other)
}

// serverProgram returns the path of a sluice-server. The name is a file, a git revision to build, or empty for this checkout.
func serverProgram(t harness.TB, name string) string {
	if name == "" {
		return harness.Binary(t, "sluice-server")
	}
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		path, err := filepath.Abs(name)
		harness.Check(t, err)
		return path
	}
	source := t.TempDir()
	archive, program := filepath.Join(source, "source.tar"), filepath.Join(source, "sluice-server")
	for _, args := range [][]string{
		{"git", "-C", harness.Root(t), "archive", "--output", archive, "--end-of-options", name},
		{"tar", "-xf", archive},
		// The flags are the Makefile's.
		{"go", "build", "-trimpath", "-buildvcs=false", "-tags=grpcnotrace", "-o", program, "./cmd/sluice-server"},
	} {
		command := exec.CommandContext(t.Context(), args[0], args[1:]...)
		command.Dir, command.Env = source, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%q is neither a file nor a revision that builds: %s: %v\n%s", name, args[0], err, output)
		}
	}
	return program
}
