package main

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/conformance"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

func dial(t *testing.T, target string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(target, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// launch runs the example as its guide does.
func launch(t *testing.T) (address string, conn *grpc.ClientConn) {
	t.Helper()
	address = harness.FreeAddr(t)
	backend := harness.NewProgram(t, harness.Build(t, "./examples/backend"), []string{"-listen", address}, nil)
	backend.Launch(t)
	harness.Eventually(t, "the backend serves", func() bool { return strings.Contains(backend.Log(), "Serving") })
	return address, dial(t, address)
}

func TestItKeepsEveryRule(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<20), newServer(30*time.Second)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn := dial(t, "passthrough:///backend", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.DialContext(ctx)
		}))
		options := conformance.Options{Agent: conn, Operator: conn, Cluster: "conformance", MaxLeaseWait: time.Hour}
		harness.Check(t, conformance.Run(t.Context(), options, func(r conformance.Result) {
			want := conformance.Passed
			if strings.HasPrefix(r.Rule, "supersede") {
				want = conformance.Unsupported
			}
			if r.Outcome != want {
				t.Errorf("%v", r)
			}
		}))
	})
}

func TestItCanBeCheckedThroughCommandsAlone(t *testing.T) {
	t.Parallel()
	address, conn := launch(t)
	grpcurl := func(data, method string) string {
		return fmt.Sprintf("'%s' -plaintext -d %s %s sluice.v1.OperatorService/%s", harness.Tool(t, toolchain.Grpcurl), data, address, method)
	}
	cancels := 0
	harness.Check(t, conformance.Run(t.Context(), conformance.Options{
		Agent: conn, Cluster: "conformance", MaxLeaseWait: time.Second,
		CreateCommand: grpcurl("@", "CreateAction"),
		CancelCommand: grpcurl(`"{\"id\": \"$SLUICE_ACTION_ID\"}"`, "CancelAction"),
	}, func(r conformance.Result) {
		t.Log(r)
		if strings.HasPrefix(r.Rule, "cancel:") && r.Outcome == conformance.Passed {
			cancels++
		}
	}))
	if cancels != 4 {
		t.Errorf("%d of the 4 rules on canceling passed", cancels)
	}
}

func TestTheRealAgentWorksForIt(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t)
	f := harness.NewFixture(t, cluster)
	node, _ := f.Node("old"), f.Node("spare")
	f.Deployment("web", node, 3)
	address, conn := launch(t)
	agent := harness.StartAgent(t, cluster, harness.AgentOptions{Server: address})
	operator := &harness.Operator{Client: sluicev1.NewOperatorServiceClient(conn), Cluster: harness.DefaultCluster}
	run := func(s *sluicev1.ActionSpec) (result *sluicev1.Status) {
		id := operator.Create(t, s).GetId()
		harness.Eventually(t, "the action ends", func() bool {
			result = operator.Get(t, id).GetStatus()
			return spec.Final(result.GetState())
		})
		return result
	}

	// This backend validates nothing, so the agent has to.
	newer := harness.Drain(node, &sluicev1.DrainNode{})
	newer.GetDrainNode().ProtoReflect().SetUnknown([]byte{0xa0, 0x06, 0x01})
	for want, s := range map[sluicev1.Reason]*sluicev1.ActionSpec{
		sluicev1.Reason_REASON_UNSUPPORTED:  newer,
		sluicev1.Reason_REASON_INVALID_SPEC: harness.Drain("Not A Name", &sluicev1.DrainNode{}),
	} {
		if got := run(s); got.GetState() != sluicev1.State_STATE_FAILED || got.GetReason() != want {
			t.Errorf("result = {%v}, want it to fail as %s", got, want)
		}
	}
	if writes := agent.Requests(t).Writes(); len(writes) > 0 {
		t.Errorf("the refused actions wrote:\n%s", writes)
	}

	if got := run(harness.Drain(node, &sluicev1.DrainNode{})); !got.GetSafeToPowerOff() || got.GetCounts().GetEvicted() != 3 {
		t.Errorf("result = {%v}, want three pods evicted and the node safe", got)
	}
}
