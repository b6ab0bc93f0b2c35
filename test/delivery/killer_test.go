package delivery_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// With these in its environment, the test's program is an agent for that server, with a deadlyHandler.
const serverVariable, releaseVariable = "DEADLY_AGENT_SERVER", "DEADLY_AGENT_RELEASE"

// deadlyHandler ends its process when it drains the node "killer". Other drains last until a file exists.
type deadlyHandler struct{ release string }

func (h deadlyHandler) Handle(ctx context.Context, lease *sluicev1.Lease, session agent.Session) *sluicev1.Status {
	if session.Confirm(ctx, &sluicev1.Status{NodeUid: "uid"}) != nil {
		return nil
	}
	if lease.GetSpec().GetNodeName() == "killer" {
		os.Exit(137)
	}
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(h.release); err == nil {
			return &sluicev1.Status{State: succeeded}
		}
	}
	return nil
}

func runDeadlyAgent(t *testing.T, server string) {
	a, err := agent.New(agent.Options{
		Cluster: harness.DefaultCluster, Handler: deadlyHandler{os.Getenv(releaseVariable)},
		Dial: func() (*grpc.ClientConn, error) {
			return grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
		},
	})
	harness.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*harness.Patience)
	defer cancel()
	harness.Check(t, a.Run(ctx))
}

func TestAnActionThatKillsItsAgentFailsAlone(t *testing.T) {
	if server := os.Getenv(serverVariable); server != "" {
		runDeadlyAgent(t, server)
		return
	}
	t.Parallel()
	server, release := harness.StartServer(t, harness.ServerOptions{Args: []string{"--lease-duration=1s"}}), filepath.Join(t.TempDir(), "release")
	operator, ids := server.Operator(t, harness.DefaultCluster), map[string]string{}
	for _, node := range []string{"older", "killer", "younger", "youngest"} {
		ids[node] = operator.Create(t, harness.Drain(node, &sluicev1.DrainNode{})).GetId()
	}
	self, err := os.Executable()
	harness.Check(t, err)
	pod := harness.NewProgram(t, self, []string{"-test.run=^" + t.Name() + "$"}, []string{serverVariable + "=" + server.Addr, releaseVariable + "=" + release})
	pod.Launch(t)
	// The test plays the kubelet.
	ended := func(node string) *sluicev1.Status {
		harness.Eventually(t, "the drain of "+node+" has ended", func() bool {
			if !pod.Process().Running() {
				pod.Launch(t)
			}
			return operator.Get(t, ids[node]).GetFinishTime() != nil
		})
		return operator.Get(t, ids[node]).GetStatus()
	}

	if got := ended("killer"); got.GetReason() != sluicev1.Reason_REASON_AGENT_LOST || !strings.Contains(got.GetMessage(), "no other action beside it") {
		t.Errorf("the killer ended as {%v}", got)
	}
	harness.Check(t, os.WriteFile(release, nil, 0o600))
	for _, node := range []string{"older", "younger", "youngest"} {
		if got := ended(node); got.GetState() != succeeded {
			t.Errorf("the drain of %s ended as {%v}", node, got)
		}
	}
}
