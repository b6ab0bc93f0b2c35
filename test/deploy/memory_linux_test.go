package deploy

import (
	"fmt"
	"math"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
)

// checkMemoryLimits shows each program the files in which a container sees its cgroup.
// A real cgroup would need rights over the machine that runs the test.
func checkMemoryLimits(t *testing.T, img image) {
	const oneGB = "1000000000"
	user := int64(65532)
	pod := corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{RunAsUser: &user, RunAsGroup: &user}}}
	k := &container{t: t, pod: pod, root: img.unpack(t)}
	// The agent serves its metrics while it waits for an API server and a backend.
	nobody := harness.FreeAddr(t)
	k.mount("/data", map[string][]byte{"kubeconfig": fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://%s'}}]}", nobody)}, true)

	for _, c := range []struct {
		name, memoryMax string
		env             []string
		want            float64
	}{
		{"no cgroup", "", nil, math.MaxInt64}, // First, because the others leave their files behind.
		{"no limit", "max", nil, math.MaxInt64},
		{"a limit", oneGB, nil, 900_000_000},
		{"GOMEMLIMIT", oneGB, []string{"GOMEMLIMIT=100MiB"}, 100 << 20},
	} {
		if k.env = c.env; c.memoryMax != "" {
			k.mount("/proc/self", map[string][]byte{
				"cgroup":    []byte("0::/\n"),
				"mountinfo": []byte("30 20 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n"),
			}, false)
			k.mount("/sys/fs/cgroup", map[string][]byte{"memory.max": []byte(c.memoryMax + "\n")}, false)
		}
		for _, command := range [][]string{
			{"/usr/bin/sluice-server", "--dev", "--listen", "127.0.0.1:0", "--database", "/data/sluice.db"},
			{"/usr/bin/sluice-agent", "--server", nobody, "--plaintext", "--cluster", "c", "--kubeconfig", "/data/kubeconfig"},
		} {
			addr := harness.FreeAddr(t)
			p := k.program(append(command, "--http-listen", addr)...)
			p.HTTPAddr = addr
			p.Start(t)
			_, rest, _ := strings.Cut(p.Metrics(t), "\ngo_gc_gomemlimit_bytes ")
			if got, _, _ := strings.Cut(rest, "\n"); got != fmt.Sprint(c.want) {
				t.Errorf("%s with %s: Go's memory limit is %q, want %v", command[0], c.name, got, c.want)
			}
			if log := p.Log(); strings.Contains(log, "GOMEMLIMIT") {
				t.Errorf("%s with %s logged about its limit:\n%s", command[0], c.name, log)
			}
			p.Stop(t)
		}
	}
}
