package toolchain

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	// Packaged etcd 3.4 lacks watch progress, and current informers then miss
	// updates. Keep this equal to the version in etcd/go.mod.
	etcdVersion = "v3.6.17"
	helmVersion = "4.2.0"
)

var errNoConda = errors.New("none of micromamba, mamba and conda is on PATH")

func goTool(tool Tool, pkg, version string) source {
	return source{string(tool) + "-" + version, func(ctx context.Context, dir string) error {
		return goInstall(ctx, dir, pkg+"@"+version)
	}}
}

func goInstall(ctx context.Context, dir, target string) error {
	cmd := goCommand(ctx, "install", "-trimpath", target)
	cmd.Env = append(cmd.Env, "GOBIN="+filepath.Join(dir, "bin"))
	return run(cmd)
}

// installEtcd builds in a module of its own: etcd's go.mod has replace
// directives, which "go install" refuses.
func installEtcd(ctx context.Context, dir string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	cmd := goCommand(ctx, "build", "-trimpath", "-buildvcs=false", "-o", filepath.Join(dir, "bin", string(Etcd)), "go.etcd.io/etcd/server/v3")
	cmd.Dir = filepath.Join(root, "test", "toolchain", "etcd")
	return run(cmd)
}

// installHelm prefers the package, which saves a build of several minutes.
func installHelm(ctx context.Context, dir string) error {
	return condaOr(ctx, dir, []string{"kubernetes-helm=" + helmVersion}, func() error {
		return goInstall(ctx, dir, "helm.sh/helm/v4/cmd/helm@v"+helmVersion)
	})
}

// condaOr installs conda-forge's packages into dir, or else calls otherwise.
func condaOr(ctx context.Context, dir string, packages []string, otherwise func() error) error {
	condaErr := CondaCreate(ctx, dir, packages)
	if condaErr == nil {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := otherwise(); err != nil {
		return errors.Join(condaErr, err)
	}
	return nil
}

// CondaCreate installs conda-forge's packages into dir, which must not exist yet.
func CondaCreate(ctx context.Context, dir string, packages []string) error {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
			return run(exec.CommandContext(ctx, path, append(args, packages...)...))
		}
	}
	return errNoConda
}

// goCommand builds for this machine, whatever the caller is cross-compiling for.
func goCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=", "GOARCH=", "GOFLAGS=", "GOWORK=off")
	return cmd
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
