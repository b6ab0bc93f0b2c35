package toolchain

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Debian serves one version of a package for each release, so these cannot be
// pinned. Raise the number when either list changes.
var debian = source{"debian-node-programs-1", installDebian}

var (
	debianPackages = []string{"containerd", "containernetworking-plugins", "iproute2", "mount", "nftables", "runc"}
	debianPrograms = []string{
		"containerd", "containerd-shim-runc-v2", "ctr", "runc", // The container runtime.
		"host-local", "loopback", "ptp", // CNI plugins.
		"ip", "nft", "mount", "umount",
	}
)

// launcher runs an unpacked program with the libraries that were unpacked beside it.
const launcher = `#!/bin/sh
root="${0%%/*}/../root"
for dir in "$root"/lib/*-linux-gnu "$root"/usr/lib/*-linux-gnu; do libraries="$dir${libraries:+:$libraries}"; done
LD_LIBRARY_PATH="$libraries" exec "$root/%s" "$@"
`

// installDebian unpacks the packages, and whichever of their dependencies the
// host lacks. Installing them would start containerd as a service of the host.
func installDebian(ctx context.Context, dir string) error {
	apt, root := filepath.Join(dir, "apt"), filepath.Join(dir, "root")
	archives, err := downloadDebian(ctx, apt)
	if err != nil {
		return err
	}
	for _, archive := range archives {
		if err := run(exec.CommandContext(ctx, "dpkg-deb", "--extract", archive, root)); err != nil {
			return err
		}
	}
	if err := os.Mkdir(filepath.Join(dir, "bin"), 0o750); err != nil {
		return err
	}
	for _, name := range debianPrograms {
		if err := writeLauncher(dir, name); err != nil {
			return err
		}
	}
	return os.RemoveAll(apt)
}

// downloadDebian keeps apt's lists and cache in dir, which leaves the host's as they are.
func downloadDebian(ctx context.Context, dir string) (archives []string, err error) {
	lists := filepath.Join(dir, "lists")
	if err := errors.Join(os.MkdirAll(filepath.Join(lists, "partial"), 0o750), os.MkdirAll(filepath.Join(dir, "archives", "partial"), 0o750)); err != nil {
		return nil, err
	}
	install := append([]string{"install", "--download-only", "--reinstall", "--no-install-recommends", "--yes"}, debianPackages...)
	for _, args := range [][]string{{"update"}, install} {
		if err := run(exec.CommandContext(ctx, "apt-get", append(args, "-o", "Dir::State::Lists="+lists, "-o", "Dir::Cache="+dir)...)); err != nil {
			return nil, err
		}
	}
	return filepath.Glob(filepath.Join(dir, "archives", "*.deb"))
}

func writeLauncher(dir, name string) error {
	for _, folder := range []string{"usr/bin", "usr/sbin", "bin", "usr/lib/cni"} {
		program := filepath.Join(folder, name)
		if _, err := os.Stat(filepath.Join(dir, "root", program)); err == nil {
			return os.WriteFile(filepath.Join(dir, "bin", name), fmt.Appendf(nil, launcher, program), 0o700)
		}
	}
	return fmt.Errorf("none of the packages %v holds %s", debianPackages, name)
}
