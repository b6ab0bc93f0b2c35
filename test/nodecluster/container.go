//go:build linux && realnodes

package nodecluster

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
)

// Container is a container's process as the kernel sees it, whatever the API says.
type Container struct {
	pidfd syscall.RawConn
	done  chan struct{}
	ended time.Time
}

// Container follows the first container of a running pod, until the test ends.
func (c *Cluster) Container(t harness.TB, pod *corev1.Pod) *Container {
	t.Helper()
	fd, err := unix.PidfdOpen(c.containerPID(t, pod), unix.PIDFD_NONBLOCK)
	harness.Check(t, err)
	file := os.NewFile(uintptr(fd), pod.Name)
	t.Cleanup(func() { harness.Check(t, file.Close()) })
	container := &Container{done: make(chan struct{})}
	container.pidfd, err = file.SyscallConn()
	harness.Check(t, err)
	go func() {
		if container.pidfd.Read(hasEnded) == nil { // It fails once the file is closed.
			container.ended = time.Now()
			close(container.done)
		}
	}()
	return container
}

func (c *Cluster) containerPID(t harness.TB, pod *corev1.Pod) int {
	t.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	dirs, err := subtree(c.Node(t, pod.Spec.NodeName).spec.Cgroup["memory"])
	harness.Check(t, err)
	i := slices.IndexFunc(dirs, func(dir string) bool { return filepath.Base(dir) == id })
	if i < 0 {
		t.Fatalf("the container of pod %s has no cgroup on %s", pod.Name, pod.Spec.NodeName)
	}
	processes, err := os.ReadFile(filepath.Join(dirs[i], "cgroup.procs"))
	harness.Check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(processes)))
	if err != nil {
		t.Fatalf("the container of pod %s has the processes %q; want one", pod.Name, processes)
	}
	return pid
}

// Running asks the kernel now.
func (c *Container) Running() bool {
	var ended bool
	err := c.pidfd.Control(func(fd uintptr) { ended = hasEnded(fd) })
	return err == nil && !ended
}

// AwaitEnd waits for the process to end, and returns when it did.
func (c *Container) AwaitEnd(t harness.TB) time.Time {
	t.Helper()
	select {
	case <-c.done:
	case <-time.After(harness.Patience):
		t.Fatalf("the container still runs after %s", harness.Patience)
	}
	return c.ended
}

func hasEnded(pidfd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
