// Demo starts a local cluster with a few nodes and workloads, the server and
// the agent. It then shows the sluice command at work or, with -stay, leaves
// everything running for the user to try.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

var tour = []struct{ why, command string }{
	{"Three nodes. web may lose one pod at a time; legacy and shop have one pod each, and may lose none.", showPods},
	{"Steer new pods away from n1.", "sluice taint n1 maintenance=soon:PreferNoSchedule"},
	{"Drain it. web moves as its PodDisruptionBudget allows; legacy blocks until the timeout, and is then deleted.", "sluice drain n1 --timeout 5s --fallback delete"},
	{"It is empty, so it can go.", "sluice delete n1"},
	{"There is a better way for a single pod: start its replacement first.", "sluice drain n2 --replace-first"},
	{"Everything now runs on n3, except for the DaemonSet's pod on n2.", showPods},
	{"The server keeps the record.", "sluice list"},
	{"Replace the pool's machines, adding each before its node is drained. The hook, examples/hook, stands in for a cloud.",
		"sluice rollout start -l pool=blue --replace --max-surge 2 --max-unavailable 0 --canary 0 --replace-first --hook hook"},
}

const showPods = "kubectl get pods -n demo -o custom-columns=POD:.metadata.name,NODE:.spec.nodeName --sort-by .spec.nodeName"

func main() {
	stay := flag.Bool("stay", false, "show nothing, and keep running until Ctrl-C")
	listen := flag.String("listen", "127.0.0.1:7443", "the server's address with -stay, if it is free")
	webListen := flag.String("web-listen", "127.0.0.1:7444", "the console's address with -stay, if it is free")
	flag.Parse()
	os.Exit(harness.Main(func(t harness.TB) {
		if *stay {
			console := cmp.Or(ifFree(t, *webListen), harness.FreeAddr(t))
			p := start(t, harness.ServerOptions{Addr: ifFree(t, *listen), Args: []string{"--web-listen", console, "--stuck-after", "15s"}})
			keepBusy(t, p)
			invite(t, p, console)
		} else {
			show(t, start(t, harness.ServerOptions{}))
		}
	}))
}

// A playground is what a shell needs to reach the cluster and the server.
type playground struct {
	cluster      *harness.Cluster
	server, path string
}

func start(t harness.TB, o harness.ServerOptions) playground {
	t.Logf("Starting etcd, the Kubernetes control plane, kwok, sluice-server and sluice-agent.")
	path := []string{filepath.Dir(harness.Binary(t, "sluice")), filepath.Dir(harness.Tool(t, toolchain.Kubectl))}
	harness.Build(t, "./examples/hook") // It goes next to sluice.
	cluster := harness.NewCluster(t)
	populate(harness.NamedFixture(t, cluster, "demo"))
	server := harness.StartServer(t, o)
	harness.StartAgent(t, cluster, harness.AgentOptions{Server: server.Addr}).AwaitReady(t)
	return playground{cluster, server.Addr, strings.Join(path, ":")}
}

func populate(f *harness.Fixture) {
	for _, name := range []string{"n1", "n2", "n3"} {
		f.Node(name, func(n *corev1.Node) { n.Name, n.Labels[corev1.LabelHostname], n.Labels["pool"] = name, name, "blue" })
	}
	slow := []harness.PodOption{harness.StartsIn(time.Second), harness.StopsIn(time.Second / 2)}
	f.DaemonSet("logs", "n1")
	f.Deployment("web", "n1", 3, slow...)
	f.Budget("web", "web", harness.MaxUnavailable("1"))
	f.Deployment("legacy", "n1", 1)
	f.Budget("legacy", "legacy", harness.MinAvailable("1"))
	f.Deployment("shop", "n2", 1, slow...)
	f.Budget("shop", "shop", harness.MinAvailable("1"))
}

func (p playground) exports() string {
	return fmt.Sprintf(`export KUBECONFIG=%s SLUICE_SERVER=%s SLUICE_PLAINTEXT=true PATH=%s:"$PATH"`, quote(p.cluster.Admin.Kubeconfig), p.server, quote(p.path))
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

func show(t harness.TB, p playground) {
	// The user's own settings for sluice and kubectl must not apply.
	home := t.TempDir()
	for _, step := range tour {
		fmt.Printf("\n# %s\n$ %s\n", step.why, step.command)
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", p.exports()+"; exec "+step.command)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(harness.Environ(), "HOME="+home, "XDG_CONFIG_HOME="+home), os.Stdout, os.Stderr
		harness.Check(t, cmd.Run())
	}
	fmt.Println("\nTo try it yourself: make dev")
}

func invite(t harness.TB, p playground, console string) {
	p.path += ":" + filepath.Dir(harness.Tool(t, toolchain.Grpcurl))
	fmt.Printf(`
The console is at http://%s, with stuck drains and a rollout to look at.

Paste these into another terminal:

  %s
  %s
  grpcurl -plaintext -d '{"cluster":"default","spec":{"nodeName":"n1","drainNode":{"evictionTimeout":"5s","fallback":"FALLBACK_DELETE"}}}' %s sluice.v1.OperatorService/CreateAction
  sluice drain n2 --replace-first
  sluice list
  kubectl get nodes -l pool=blue

Ctrl-C stops everything.
`, console, p.exports(), showPods, p.server)
	<-t.Context().Done()
}

func ifFree(t harness.TB, addr string) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", addr)
	if err != nil {
		t.Logf("Using a free port instead: %v", err)
		return ""
	}
	harness.Check(t, listener.Close())
	return addr
}
