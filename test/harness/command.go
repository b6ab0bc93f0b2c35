package harness

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"time"
)

// commandTimeout allows for a build with an empty cache.
const commandTimeout = 15 * time.Minute

// Try runs a program to its end, in Environ plus env, and returns its standard
// output. An error quotes all that it printed.
func Try(t TB, dir string, env []string, path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(Environ(), env...), &stdout, &stderr
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Run is Try for a program that has to succeed.
func Run(t TB, dir string, env []string, path string, args ...string) string {
	t.Helper()
	out, err := Try(t, dir, env, path, args...)
	Check(t, err)
	return out
}
