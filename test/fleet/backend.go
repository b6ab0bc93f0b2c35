package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
)

// backend is a server as it faces the internet: TLS, tokens, and default settings but for the rate limit.
type backend struct {
	*harness.Server
	caFile string
	// secret is the admin token.
	secret   string
	admin    sluicev1.AdminServiceClient
	operator sluicev1.OperatorServiceClient
}

func startBackend(t harness.TB, program, database string, flags ...string) *backend {
	dir, secret := t.TempDir(), rand.Text()
	tokenFile := filepath.Join(dir, "admin.token")
	harness.Check(t, os.WriteFile(tokenFile, []byte(secret), 0o600))
	ca := certs.NewCA(t)
	pair := ca.Issue(t, "127.0.0.1")
	b := &backend{caFile: ca.CertFile, secret: secret, Server: &harness.Server{Addr: harness.FreeAddr(t), Database: database}}
	httpAddr := harness.FreeAddr(t)
	b.Program = harness.NewProgram(t, program, append([]string{
		"--listen", b.Addr, "--http-listen", httpAddr, "--database", database,
		"--tls-cert-file", pair.CertFile, "--tls-key-file", pair.KeyFile, "--admin-token-file", tokenFile, "--max-request-rate", "100000",
	}, flags...), nil)
	b.HTTPAddr = httpAddr
	b.Start(t)
	b.AwaitReady(t)
	conn := b.dial(t, secret)
	b.admin, b.operator = sluicev1.NewAdminServiceClient(conn), sluicev1.NewOperatorServiceClient(conn)
	return b
}

func (b *backend) dial(t harness.TB, secret string) *grpc.ClientConn {
	conn, err := transport.Dial(transport.ClientOptions{Server: b.Addr, CAFile: b.caFile, Token: secret})
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// enrol adds a cluster, and connects as its agent.
func (b *backend) enrol(t harness.TB, cluster string) sluicev1.ActionServiceClient {
	return sluicev1.NewActionServiceClient(b.dial(t, b.addCluster(t, cluster)))
}

// addCluster returns the token for the cluster's agent.
func (b *backend) addCluster(t harness.TB, cluster string) string {
	_, err := b.admin.CreateCluster(t.Context(), &sluicev1.CreateClusterRequest{Name: cluster})
	harness.Check(t, err)
	token, err := b.admin.CreateToken(t.Context(), &sluicev1.CreateTokenRequest{Role: sluicev1.Role_ROLE_AGENT, Clusters: []string{cluster}})
	harness.Check(t, err)
	return token.GetSecret()
}

func drain(cluster, node, requestID string) *sluicev1.CreateActionRequest {
	return &sluicev1.CreateActionRequest{Cluster: cluster, RequestId: requestID, Spec: harness.Drain(node, &sluicev1.DrainNode{})}
}

func pollRequest(cluster string, wait *durationpb.Duration) *sluicev1.PollActionsRequest {
	return &sluicev1.PollActionsRequest{Cluster: cluster, ClusterUid: "uid-" + cluster, AgentId: "fleet", AgentVersion: "v1", MaxActions: 10, Wait: wait}
}

func started() *sluicev1.Status {
	return &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "3f2c9a9e-6d0b-4c57-9d53-0f5f1c7f6a10"}
}

func succeeded() *sluicev1.Status {
	return &sluicev1.Status{
		State: sluicev1.State_STATE_SUCCEEDED, NodeUid: started().GetNodeUid(), Message: "drained: 30 evicted, 4 left",
		Cordoned: true, SafeToPowerOff: true, Counts: &sluicev1.PodCounts{Evicted: 30, Left: 4},
	}
}

func ack(stream sluicev1.ActionService_AckActionsClient, lease *sluicev1.Lease, sequence int32, status *sluicev1.Status) (sluicev1.Verdict, error) {
	// If Send fails, Recv has the reason.
	_ = stream.Send(&sluicev1.AckActionsRequest{LeaseToken: lease.GetToken(), ActionId: lease.GetActionId(), Sequence: sequence, Status: status})
	response, err := stream.Recv()
	return response.GetVerdict(), err
}

// complete starts a leased action and reports its success.
func complete(stream sluicev1.ActionService_AckActionsClient, lease *sluicev1.Lease) error {
	if verdict, err := ack(stream, lease, 1, started()); verdict != sluicev1.Verdict_VERDICT_CONTINUE {
		return errors.Join(fmt.Errorf("the start was answered %v", verdict), err)
	}
	if verdict, err := ack(stream, lease, 2, succeeded()); verdict != sluicev1.Verdict_VERDICT_RECORDED {
		return errors.Join(fmt.Errorf("the result was answered %v", verdict), err)
	}
	return nil
}
