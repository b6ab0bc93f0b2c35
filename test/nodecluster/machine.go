//go:build linux && realnodes

package nodecluster

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/uuid"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster/internal/boot"
	"github.com/sluice/sluice/test/process"
	"github.com/sluice/sluice/test/toolchain"
)

// SharedPath is where every node sees the cluster's SharedDir.
const SharedPath = boot.SharedPath

const logLinesOnFailure = 10

// infoLine matches what klog and containerd log at the level "info".
var infoLine = regexp.MustCompile(`(?m)^(I\d{4} |time=\S+ level=info ).*\n`)

// A machine is a disk and, while it has power, a run of cmd/machine.
type machine struct {
	spec    boot.Spec
	running *process.Process
}

func (c *Cluster) newMachine(t harness.TB, name string) *machine {
	t.Helper()
	m := &machine{spec: boot.Spec{Hostname: name, Disk: filepath.Join(c.dir, name), Shared: c.SharedDir, Cgroup: c.cgroup.child(name)}}
	for _, dir := range []string{"log", "shared"} {
		harness.Check(t, os.MkdirAll(m.path(dir), 0o755))
	}
	harness.Check(t, c.WriteNodeKubeconfig(m.path("kubeconfig")))
	t.Cleanup(func() {
		if t.Failed() {
			m.showLogs(t)
		}
		m.stop(t)
	})
	return m
}

func (m *machine) start(t harness.TB, network *Network, services ...boot.Service) {
	t.Helper()
	m.spec.BootID, m.spec.Services = uuid.NewString(), services
	spec, err := json.Marshal(m.spec)
	harness.Check(t, err)
	harness.Check(t, cgroup(m.spec.Cgroup).create())
	m.running, err = process.Start(process.Command{
		Path: harness.Build(t, "./test/nodecluster/cmd/machine"), Args: []string{string(spec)},
		Env:     []string{"PATH=" + programsDir(t), "TMPDIR=/run"},
		LogFile: m.path("log/machine.log"), Network: network,
	})
	harness.Check(t, err)
}

// stop returns once every process of the machine has been killed.
func (m *machine) stop(t harness.TB) {
	t.Helper()
	if running := m.running; running != nil {
		m.running = nil
		harness.Check(t, running.Stop(harness.Patience))
		harness.Check(t, cgroup(m.spec.Cgroup).remove())
	}
}

// await is harness.Await, but gives up at once if the machine has died.
func (m *machine) await(t harness.TB, check func() error) {
	t.Helper()
	harness.Await(t, func() error {
		if !m.running.Running() {
			harness.Check(t, m.running.ExitError())
		}
		return check()
	})
}

func (m *machine) showLogs(t harness.TB) {
	files, _ := filepath.Glob(m.path("log/*.log")) // The pattern is valid.
	for _, file := range files {
		log, err := os.ReadFile(file)
		if log = infoLine.ReplaceAll(log, nil); err == nil && len(log) > 0 {
			t.Logf("the last errors in %s on %s:\n%s", filepath.Base(file), m.spec.Hostname, process.Tail(string(log), logLinesOnFailure))
		}
	}
}

// path returns the host's path for a file under the machine's /var/lib.
func (m *machine) path(name string) string { return filepath.Join(m.spec.Disk, name) }

// programsDir holds all that containerd, the kubelet and kube-proxy run.
func programsDir(t harness.TB) string {
	t.Helper()
	return filepath.Dir(harness.Tool(t, toolchain.Containerd))
}
