package deploy

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/test/harness"
)

const testVersion = "v0.0.0-test"

// The archives and the image are made from the same files under bin/.
var releasing sync.Mutex

// release runs "make dist" or "make image" for this machine's platform alone,
// since each further one takes minutes to compile.
func release(t *testing.T, target string) (dist string) {
	t.Helper()
	releasing.Lock()
	defer releasing.Unlock()
	dist = t.TempDir()
	harness.Run(t, harness.Root(t), nil, "make", target, "DIST="+dist, "VERSION="+testVersion, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	return dist
}

func TestTheProgramsOfAReleaseArchiveDrainANode(t *testing.T) {
	t.Parallel()
	dist, name := release(t, "dist"), fmt.Sprintf("sluice_%s_%s_%s", testVersion, runtime.GOOS, runtime.GOARCH)
	want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(read(t, dist, name+".tar.gz")), name)
	if got := string(read(t, dist, "SHA256SUMS")); got != want {
		t.Errorf("SHA256SUMS has %q, want %q", got, want)
	}
	harness.Run(t, dist, nil, "tar", "-xzf", name+".tar.gz")
	drainWith(t, filepath.Join(dist, name), testVersion)
}

// It tests the last commit, as a user would get it, and not the working tree.
func TestTheProgramsThatMakeInstallsFromACloneDrainANode(t *testing.T) {
	t.Parallel()
	clone, bin := t.TempDir(), filepath.Join(t.TempDir(), "my bin")
	harness.Run(t, "", nil, "git", "clone", "--quiet", "file://"+harness.Root(t), clone)
	version := strings.TrimSpace(harness.Run(t, clone, nil, "git", "describe", "--tags", "--always"))
	harness.Run(t, clone, []string{"GOBIN=" + bin, "MAKEFLAGS="}, "make", "install")
	harness.Check(t, os.RemoveAll(clone))
	drainWith(t, bin, version)
}

// drainWith uses only the programs in bin, from a directory outside any checkout.
func drainWith(t *testing.T, bin, version string) {
	t.Helper()
	home := t.TempDir()
	env := []string{"HOME=" + home, "XDG_CONFIG_HOME=" + home, "PATH=" + bin}
	for _, program := range []string{"sluice", "sluice-agent", "sluice-server", "kubectl-sluice"} {
		if got := harness.Run(t, home, env, filepath.Join(bin, program), "--version"); !strings.Contains(got, version) {
			t.Errorf("%s --version printed %q; want %s", program, got, version)
		}
	}

	c := harness.SharedCluster(t)
	f := harness.NewFixture(t, c)
	node, _ := f.Node("old"), f.Node("spare")
	f.Deployment("web", node, 2)
	addr := harness.FreeAddr(t)
	for _, command := range [][]string{
		{"sluice-server", "--dev", "--listen", addr},
		{"sluice-agent", "--server", addr, "--plaintext", "--cluster", "default", "--kubeconfig", c.AgentIdentity(t, false).Kubeconfig},
	} {
		httpAddr := harness.FreeAddr(t)
		p := harness.NewProgram(t, filepath.Join(bin, command[0]), append(command[1:], "--http-listen", httpAddr), env)
		p.HTTPAddr = httpAddr
		p.Start(t)
		p.AwaitReady(t)
	}
	harness.Run(t, home, env, filepath.Join(bin, "sluice"), "drain", node, "--server", addr, "--plaintext")
	checkDrained(t, f, node)
}

func checkDrained(t *testing.T, f *harness.Fixture, node string) {
	t.Helper()
	if pods := f.PodsOn(node); len(pods) > 0 || !f.GetNode(node).Spec.Unschedulable {
		t.Errorf("%s is not cordoned and empty: it has %d pods", node, len(pods))
	}
}

// Most of the agent's memory is its own executable.
func TestTheAgentLinksNothingThatItDoesNotNeed(t *testing.T) {
	t.Parallel()
	symbols := harness.Run(t, "", nil, "go", "tool", "nm", harness.Binary(t, "sluice-agent"))
	for symbol, want := range map[string]bool{
		" google.golang.org/grpc.NewClient": true,
		" modernc.org/sqlite.":              false,
		" github.com/jackc/pgx/":            false,
		" k8s.io/client-go/kubernetes.":     false, // The whole clientset.
		" text/template.(*state).evalField": false, // Makes the linker keep every exported method.
	} {
		if got := strings.Contains(symbols, symbol); got != want {
			t.Errorf("links%s: %t; want %t", symbol, got, want)
		}
	}
}
