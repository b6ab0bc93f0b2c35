//go:build linux && realnodes

package nodecluster

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/test/nodecluster/internal/boot"
	"github.com/sluice/sluice/test/process"
)

// A cgroup is one directory in each hierarchy, by the hierarchy's controllers
// as /proc/self/cgroup lists them.
type cgroup map[string]string

// callersCgroup reads the content of /proc/self/cgroup.
func callersCgroup(membership string) (cgroup, error) {
	own := cgroup{}
	for line := range strings.Lines(membership) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		own[controllers] = filepath.Join(boot.CgroupMount(controllers), path)
	}
	if own["memory"] == "" {
		// Version 2 gives no controllers to the children of a cgroup that has processes, as the caller's does.
		return nil, errors.New("real nodes need cgroup v1, and this machine has cgroup v2: see docs/development.md")
	}
	return own, nil
}

// removeCgroups waits up to a minute for the kernel to finish killing their processes.
const removeCgroups = `for dir; do
	tries=600
	while [ -d "$dir" ] && [ $((tries -= 1)) -gt 0 ]; do find "$dir" -depth -type d -delete || sleep 0.1; done
done`

// newClusterCgroup nests under the caller's cgroup, whose limits therefore hold.
func newClusterCgroup() (cgroup, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	caller, err := callersCgroup(string(membership))
	if err != nil {
		return nil, err
	}
	g := caller.child("sluice-" + rand.Text())
	if err := process.AfterExit(removeCgroups, g.dirs()...); err != nil {
		return nil, err
	}
	return g, g.create()
}

func (g cgroup) child(name string) cgroup {
	child := cgroup{}
	for controllers, dir := range g {
		child[controllers] = filepath.Join(dir, name)
	}
	return child
}

func (g cgroup) dirs() []string { return slices.Sorted(maps.Values(g)) }

func (g cgroup) create() error {
	for _, dir := range g {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	// A new cpuset is empty, and takes no process until it is filled.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		inherited, err := os.ReadFile(filepath.Join(g["cpuset"], "..", name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(g["cpuset"], name), inherited, 0); err != nil {
			return err
		}
	}
	return nil
}

// runBeforeSiblings gives the cgroup a hundred times the default claim to its parent's CPU time.
func (g cgroup) runBeforeSiblings() error {
	return os.WriteFile(g.cpuFile("cpu.shares"), []byte("102400"), 0)
}

func (g cgroup) cpuFile(name string) string {
	return filepath.Join(cmp.Or(g["cpu"], g["cpu,cpuacct"]), name)
}

// remove removes the cgroup and those below it. They must have no processes.
func (g cgroup) remove() error {
	var errs []error
	for _, top := range g {
		dirs, err := subtree(top)
		errs = append(errs, err)
		for _, dir := range slices.Backward(dirs) {
			errs = append(errs, os.Remove(dir))
		}
	}
	return errors.Join(errs...)
}

// subtree lists a directory and those below it, parents first.
func subtree(top string) (dirs []string, err error) {
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // A container has just ended.
		}
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	return dirs, err
}
