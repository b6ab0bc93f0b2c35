package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/test/toolchain"
)

// DirVariable names the environment variable that points at a folder with initdb and postgres.
const DirVariable = "SLUICE_POSTGRES_DIR"

// programs returns the folder of PostgreSQL's programs, installing them if it has to.
func programs(ctx context.Context) (string, error) {
	if dir := os.Getenv(DirVariable); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := installed(); dir != "" {
		return dir, nil
	}
	dir, err := install(ctx)
	if err != nil {
		return "", fmt.Errorf("install PostgreSQL (or set %s): %w", DirVariable, err)
	}
	return dir, nil
}

func installed() string {
	// Debian keeps the server's programs off PATH.
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); len(debian) > 0 {
		return filepath.Dir(slices.Max(debian))
	}
	if path, err := exec.LookPath("postgres"); err == nil {
		return filepath.Dir(path)
	}
	return ""
}

func install(ctx context.Context) (string, error) {
	// The user that root runs PostgreSQL as cannot enter root's own cache.
	cache := "/var/cache"
	if os.Geteuid() != 0 {
		var err error
		if cache, err = os.UserCacheDir(); err != nil {
			return "", err
		}
	}
	prefix := filepath.Join(cache, "sluice-postgresql")
	unlock, err := toolchain.Lock(prefix + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	marker, dir := filepath.Join(prefix, "installed"), filepath.Join(prefix, "bin")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	fmt.Fprintln(os.Stderr, "Installing PostgreSQL (once)")
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	condaErr := toolchain.CondaCreate(ctx, prefix, []string{"postgresql"})
	if condaErr == nil {
		return dir, os.WriteFile(marker, nil, 0o600)
	}
	if os.Geteuid() != 0 {
		return "", condaErr
	}
	for _, args := range [][]string{{"update"}, {"install", "--yes", "--no-install-recommends", "postgresql"}} {
		if err := run(ctx, "apt-get", args...); err != nil {
			return "", errors.Join(condaErr, err)
		}
	}
	return installed(), nil
}

func run(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
