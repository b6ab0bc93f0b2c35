package cli

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A backend runs actions and answers questions: a server, or the handlers in this process.
type backend interface {
	Create(context.Context, *sluicev1.CreateActionRequest) (*sluicev1.Action, error)
	Wait(ctx context.Context, id string, progress func(*sluicev1.Action)) (*sluicev1.Action, error)
	InspectNodes(context.Context, *sluicev1.InspectNodesRequest) (*sluicev1.NodePage, error)
	PlanRemoval(context.Context, *sluicev1.PlanRemovalRequest) (*sluicev1.Status, error)
}

// access is how a command reaches a cluster: through a server, or with --local.
type access struct {
	*app

	remote *remote
	local  *localOptions
	format *view.Format
	// where names the Kubernetes cluster, once a local command has connected.
	where string
}

func (a *app) addAccess(command *cobra.Command) *access {
	return &access{app: a, remote: addClusterRemote(command), local: a.addLocal(command), format: addOutput(command)}
}

func (s *access) checkFlags() error {
	if err := s.checkMode(); err != nil {
		return err
	}
	// Each of these narrows what the action touches, or may do.
	return s.refuseEmpty(s.remote.flags, "node-uid", "provider-id", "selector", "pod-selector", "boot-id", "cluster", "context", "kubeconfig", "policy",
		"kube-cluster", "kube-server", "user", "as", "as-uid", "token", "username", "client-certificate")
}

// connect runs use on a backend that is known to be reachable.
func (s *access) connect(ctx context.Context, use func(backend, *view.Narrator) error) error {
	if s.verbose() {
		s.Terminal = nil // Log lines would tear the live view.
	}
	narrator := view.NewNarrator(s.Err, s.Terminal)
	if !s.local.enabled {
		return s.remote.with(ctx, func(conn *grpc.ClientConn) error { return use(newClient(conn, narrator), narrator) })
	}
	runner, where, err := s.connectLocally(ctx)
	if err != nil {
		return err
	}
	s.where = where
	return use(runner, narrator)
}

// cluster is the server's name for the cluster. It is known only inside connect.
func (s *access) cluster() string {
	if s.local.enabled {
		return ""
	}
	return s.remote.cluster
}
