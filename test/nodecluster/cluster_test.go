//go:build linux && realnodes

package nodecluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/process"
)

func TestACluster(t *testing.T) {
	before := describeHost(t)
	var used footprint
	t.Run("while it runs", func(t *testing.T) {
		c := Start(t)
		f := harness.NewFixture(t, c.Cluster)
		node := c.Nodes[1]
		pod := &f.Deployment("web", node.Name, 1, WebServer())[0]

		t.Run("has no route out", func(t *testing.T) {
			checkNoRouteOut(t, "the control plane", c.Network)
			for _, n := range c.Nodes {
				checkNoRouteOut(t, n.Name, n.Network)
			}
			checkNoRouteOut(t, "a pod", networkOf(t, c.containerPID(t, pod)))
		})
		t.Run("boots a node afresh after a power cut", func(t *testing.T) {
			container, old := c.Container(t, pod), f.GetNode(node.Name)
			node.PowerOff(t)
			if container.Running() {
				t.Error("a container outlived the power cut")
			}
			node.PowerOn(t)
			now := f.GetNode(node.Name)
			if now.UID != old.UID || now.Status.NodeInfo.BootID == old.Status.NodeInfo.BootID {
				t.Errorf("want the same Node with another boot id; had %s with %s, have %s with %s",
					old.UID, old.Status.NodeInfo.BootID, now.UID, now.Status.NodeInfo.BootID)
			}
			harness.Eventually(t, "the pod's container to run again", func() bool {
				status := f.Pods("web")[0].Status.ContainerStatuses[0]
				return status.Ready && status.RestartCount > 0
			})
		})
		t.Run("changes nothing of the host's", func(t *testing.T) { before.checkUnchanged(t) })
		used = footprintOf(t, c)
	})
	if left := used.remains(t); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
	before.checkUnchanged(t)
}

// checkNoRouteOut reads the tables, and sends nothing.
func checkNoRouteOut(t *testing.T, name string, network *Network) {
	t.Helper()
	var routes []struct{ Dst string }
	harness.Check(t, json.Unmarshal([]byte(network.IP(t, "-json -4 route show table all")), &routes))
	if len(routes) == 0 {
		t.Errorf("%s has no routes at all", name)
	}
	for _, route := range routes {
		if !strings.HasPrefix(route.Dst, "10.") && !strings.HasPrefix(route.Dst, "127.") {
			t.Errorf("%s has a route to %s", name, route.Dst)
		}
	}
	if routes := network.IP(t, "-6 route show table all default"); routes != "" {
		t.Errorf("%s has an IPv6 default route: %s", name, routes)
	}
}

func networkOf(t *testing.T, pid int) *Network {
	t.Helper()
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, file.Close()) })
	return &Network{file: file}
}

// The test binary runs this test again as the process to be killed, with this
// variable naming the file for its cluster's footprint.
const footprintVariable = "FOOTPRINT_FILE"

func TestAKilledProcessLeavesNothingBehind(t *testing.T) {
	if path := os.Getenv(footprintVariable); path != "" {
		runUntilKilled(t, path)
		return
	}
	before, path := describeHost(t), filepath.Join(t.TempDir(), "footprint")
	tmp, err := process.TempDir("killed") // Short enough for the path of a socket.
	harness.Check(t, err)
	child := harness.NewProgram(t, os.Args[0], []string{"-test.run=^" + t.Name() + "$"}, nil)
	child.Command.Env, child.Command.Dir = append(os.Environ(), footprintVariable+"="+path, "TMPDIR="+tmp), harness.Root(t)
	child.Launch(t)
	var used footprint
	harness.Await(t, func() error {
		if !child.Process().Running() {
			harness.Check(t, child.Process().ExitError())
		}
		report, err := os.ReadFile(path)
		return errors.Join(err, json.Unmarshal(report, &used))
	})

	child.Kill()

	harness.Await(t, func() error {
		files, err := filepath.Glob(tmp + "/*")
		if left := append(used.remains(t), files...); len(left) > 0 {
			return fmt.Errorf("left behind: %q", left)
		}
		return err
	})
	before.checkUnchanged(t)
}

func runUntilKilled(t *testing.T, path string) {
	c := Start(t)
	harness.NewFixture(t, c.Cluster).Deployment("idle", "", 1, Workload(), IgnoresSIGTERM())
	report, err := json.Marshal(footprintOf(t, c))
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(path, report, 0o600))
	time.Sleep(harness.Patience)
	t.Error("nobody killed this process")
}

func TestTheCallersCgroupIsFoundOrRefused(t *testing.T) {
	own, err := callersCgroup("3:name=systemd:/a\n2:cpu,cpuacct:/\n1:memory:/b/c\n0::/d\n")
	if want := []string{"/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/memory/b/c", "/sys/fs/cgroup/systemd/a", "/sys/fs/cgroup/unified/d"}; err != nil || !slices.Equal(own.dirs(), want) {
		t.Errorf("got %q, %v; want %q", own, err, want)
	}
	if _, err := callersCgroup("0::/user.slice\n"); err == nil || !strings.Contains(err.Error(), "cgroup v2") {
		t.Errorf("on cgroup v2, got %v", err)
	}
}
