//go:build linux && realnodes

package nodecluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/test/harness"
)

// host is what a cluster must never change, by the file that shows it.
type host map[string]string

// The kernel changes these by itself.
var counters = []string{"/proc/sys/kernel/ns_last_pid", "/proc/sys/kernel/perf_event_max_sample_rate", "/proc/sys/kernel/tainted"}

func describeHost(t *testing.T) host {
	t.Helper()
	h := host{}
	files := []string{"/proc/thread-self/mountinfo", "/proc/thread-self/net/route", "/proc/sys/kernel/random/boot_id"}
	harness.Check(t, filepath.Walk("/proc/sys", func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o600 == 0o600 && !slices.Contains(counters, path) {
			files = append(files, path)
		}
		return err
	}))
	for _, path := range append(files, "/sys/module/nf_conntrack/parameters/hashsize") {
		content, err := os.ReadFile(path)
		h[path] = fmt.Sprint(string(content), err) // Some cannot be read until they are set.
	}
	// Where a node's programs write by default.
	for _, path := range []string{
		"/etc/cni", "/opt/containerd", "/run/containerd", "/run/netns", "/usr/libexec/kubernetes",
		"/var/lib/cni", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods", "/var/run/kubernetes",
	} {
		_, err := os.Stat(path)
		h[path] = fmt.Sprint(err)
	}
	links, err := net.Interfaces()
	harness.Check(t, err)
	h["links"] = fmt.Sprint(links)
	return h
}

func (h host) checkUnchanged(t *testing.T) {
	t.Helper()
	if diff := cmp.Diff(h, describeHost(t)); diff != "" {
		t.Errorf("the host has changed:\n%s", diff)
	}
}

// footprint is what a running cluster holds. A namespace with no name lasts
// while a process is in it or has it open, and mounts go with their namespace.
type footprint struct {
	// Paths are its directories, its cgroups and its processes under /proc.
	Paths []string
	// Networks are like "net:[4026532008]".
	Networks []string
}

func footprintOf(t *testing.T, c *Cluster) footprint {
	t.Helper()
	f := footprint{Paths: append(c.cgroup.dirs(), c.dir, filepath.Dir(c.Admin.Kubeconfig))}
	pids := strings.Fields(strings.Trim(fmt.Sprint(c.PIDs()), "[]"))
	cgroups, err := subtree(c.cgroup["memory"])
	harness.Check(t, err)
	for _, dir := range cgroups {
		processes, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // A container may just have ended.
		pids = append(pids, strings.Fields(string(processes))...)
	}
	for _, pid := range pids {
		// The link cannot be read once the process has ended, even if nobody has reaped it yet.
		link := "/proc/" + pid + "/ns/net"
		if network, err := os.Readlink(link); err == nil {
			f.Paths, f.Networks = append(f.Paths, link), append(f.Networks, network)
		}
	}
	slices.Sort(f.Networks)
	if f.Networks = slices.Compact(f.Networks); len(f.Networks) < len(c.Nodes)+2 {
		t.Fatalf("found the networks %q; want the control plane's, each node's and a pod's", f.Networks)
	}
	return f
}

// remains returns what still exists.
func (f footprint) remains(t *testing.T) (left []string) {
	t.Helper()
	for _, path := range f.Paths {
		if _, err := os.Stat(path); err == nil {
			left = append(left, path)
		}
	}
	for _, pattern := range []string{"/proc/self/task/*/ns/net", "/proc/self/fd/*"} {
		links, err := filepath.Glob(pattern)
		harness.Check(t, err)
		for _, link := range links {
			if target, err := os.Readlink(link); err == nil && slices.Contains(f.Networks, target) {
				left = append(left, link+" -> "+target)
			}
		}
	}
	return left
}
