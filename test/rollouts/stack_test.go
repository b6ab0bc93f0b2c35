package rollouts

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/cloud"
	"github.com/sluice/sluice/test/harness"
)

// stack is a server and an agent of a test's own, on the shared cluster.
type stack struct {
	*harness.Stack
	t        *testing.T
	rollouts v1.RolloutServiceClient
	env      []string
}

func newStack(t *testing.T, serverArgs ...string) *stack {
	t.Helper()
	cluster, server := harness.SharedCluster(t), harness.StartServer(t, harness.ServerOptions{Args: serverArgs})
	agent := harness.StartAgent(t, cluster, harness.AgentOptions{Server: server.Addr})
	agent.AwaitReady(t)
	return &stack{
		Stack: &harness.Stack{Cluster: cluster, Server: server, Agent: agent, Operator: server.Operator(t, harness.DefaultCluster)},
		t:     t, rollouts: v1.NewRolloutServiceClient(server.Dial(t)),
		env: []string{"SLUICE_SERVER=" + server.Addr, "SLUICE_PLAINTEXT=true", "XDG_CONFIG_HOME=" + t.TempDir()},
	}
}

func (s *stack) sluice(line string) string {
	s.t.Helper()
	return strings.TrimSpace(harness.Run(s.t, "", s.env, harness.Binary(s.t, "sluice"), strings.Fields(line)...))
}

func (s *stack) start(pool *cloud.Pool, flags string) (id string) {
	s.t.Helper()
	return s.sluice("rollout start --no-wait -l " + pool.NodeSelector + " " + flags)
}

func (s *stack) serve(hook string) *harness.Program {
	s.t.Helper()
	runner := harness.NewProgram(s.t, harness.Binary(s.t, "sluice"), []string{"rollout", "serve", "--hook", hook}, s.env)
	s.launch(runner)
	return runner
}

// launch waits until the program is at work. A runner exits if it finds no server at its start.
func (s *stack) launch(p *harness.Program) {
	s.t.Helper()
	if p.HTTPAddr != "" {
		p.Start(s.t)
		return
	}
	before := len(p.Log())
	p.Launch(s.t)
	harness.Eventually(s.t, "the runner to start", func() bool { return strings.Contains(p.Log()[before:], "Waiting for") })
}

func (s *stack) get(id string) (r *v1.Rollout) {
	s.t.Helper()
	harness.Await(s.t, func() error { // A call can still meet the connection to a server that has been killed.
		response, err := s.rollouts.GetRollout(s.t.Context(), &v1.GetRolloutRequest{Id: id})
		r = response.GetRollout()
		return err
	})
	return r
}

// await gives each change of the rollout the usual patience, since a large one may take longer than that in all.
func (s *stack) await(id string, state v1.RolloutState) *v1.Rollout {
	s.t.Helper()
	r := s.get(id)
	for r.GetState() != state {
		if r.GetFinishTime() != nil || r.GetState() == v1.RolloutState_ROLLOUT_STATE_PAUSED {
			s.t.Fatalf("want %s; got:\n%s", state, prototext.Format(r))
		}
		seen := r.GetRevision()
		harness.Await(s.t, func() error {
			if r = s.get(id); r.GetRevision() == seen {
				return fmt.Errorf("the rollout stands still:\n%s", prototext.Format(r))
			}
			return nil
		})
	}
	return r
}

// wantInService returns the pool's nodes, none of which may have a cordon, or a taint or a record of Sluice's.
func (s *stack) wantInService(pool *cloud.Pool) (names []string) {
	s.t.Helper()
	nodes, err := s.Cluster.Client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{LabelSelector: pool.NodeSelector})
	harness.Check(s.t, err)
	for _, node := range nodes.Items {
		tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "sluice/") })
		if names = append(names, node.Name); tainted || node.Spec.Unschedulable || node.Annotations["sluice/record"] != "" {
			s.t.Errorf("node %s is left with %+v and %v", node.Name, node.Spec, node.Annotations)
		}
	}
	return names
}
