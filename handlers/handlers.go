// Package handlers carries actions out on a Kubernetes cluster: one typed handler for each kind, behind
// the cluster owner's policy. It knows nothing of how actions arrive, so the agent and `sluice --local`
// share it, and other programs can embed it.
//
// Every handler converges: run again after a crash, it goes on from what the cluster shows.
package handlers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/metrics"
	"github.com/sluice/sluice/handlers/internal/nodestate"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A Session is a running action's line to whoever sent it. It is an alias, the same as the agent's, so
// that neither package imports the other.
type Session = interface {
	// Report takes the latest progress, and must not block.
	Report(*sluicev1.Status)
	// Confirm reports, then blocks until the sender has confirmed. It is called before the first
	// write, before each step of a fallback and before a Node is deleted.
	Confirm(context.Context, *sluicev1.Status) error
	// Canceled is closed when the sender wants the action stopped and its changes restored.
	Canceled() <-chan struct{}
	// TryLock keeps other actions off a node of a pool, or a node found by its provider id, unless one is there already.
	// A session that also has a method LockHolder(node string) (action string) lets a wait name that action.
	TryLock(node string) (unlock func(), ok bool)
}

// Options configure Handlers. Only Config is required.
type Options struct {
	// Config reaches the API server. Its rate limit and timeout are not used.
	Config *rest.Config
	// Policy returns the policy in force, and is called often. Nil means policy.Default.
	Policy func() policy.Policy
	// Log is nil for no logs.
	Log logrus.FieldLogger
	// Self is the pod that this program runs in, if any. A drain removes it last.
	Self types.NamespacedName
	// Counts is the ConfigMap that keeps the counts of the policy's maxNodesPerHour and deadlineDrainsPerHour.
	// It is made when first needed. Its name defaults to sluice-counts, and its namespace to Self's, else to default.
	Counts types.NamespacedName
	// Metrics is nil for no metrics.
	Metrics prometheus.Registerer
}

// Handlers runs actions, any number at once. The caller must not run two on the same node at once. The
// exception is an action that supersedes, if its first Confirm returns only when the others have stopped.
type Handlers struct{ services action.Services }

// New makes no request to the cluster, and Handlers watch nothing while no action runs, but for a few seconds
// after a wait for changes.
func New(options Options) (*Handlers, error) {
	if options.Config == nil {
		return nil, errors.New("handlers need a Kubernetes client configuration")
	}
	if options.Policy == nil {
		fixed := policy.Default()
		options.Policy = func() policy.Policy { return fixed }
	}
	if options.Log == nil {
		silent := logrus.New()
		silent.SetOutput(io.Discard)
		options.Log = silent
	}
	api, err := kube.New(options.Config)
	if err != nil {
		return nil, err
	}
	counters, err := metrics.New(options.Metrics)
	if err != nil {
		return nil, fmt.Errorf("register metrics: %w", err)
	}
	snapshots := snapshot.NewShared()
	drainer := drain.New(api, snapshots, counters)
	counts := types.NamespacedName{
		Namespace: cmp.Or(options.Counts.Namespace, options.Self.Namespace, metav1.NamespaceDefault), Name: cmp.Or(options.Counts.Name, "sluice-counts"),
	}
	return &Handlers{action.Services{
		API: api, Gate: gate.New(api, options.Policy, counts, drainer.Unscheduled()), Drainer: drainer, Snapshots: snapshots,
		NodeStates: nodestate.NewWatches(api), Sweeper: replace.NewSweeper(api, options.Log), Metrics: counters, Log: options.Log, Self: options.Self,
	}}, nil
}

// Handle runs one action and returns its final status. Only the lease's action_id and spec are required.
//
// If ctx ends first, Handle returns nil and leaves the node as it is, for another attempt to resume. To
// stop an action and have its changes restored, use the session's Canceled.
func (h *Handlers) Handle(ctx context.Context, lease *sluicev1.Lease, session Session) *sluicev1.Status {
	if err := validate(lease); err != nil {
		reason := sluicev1.Reason_REASON_INVALID_SPEC
		if errors.Is(err, spec.ErrUnsupported) {
			reason = sluicev1.Reason_REASON_UNSUPPORTED
		}
		last := lease.GetLastStatus()
		return &sluicev1.Status{
			State: sluicev1.State_STATE_FAILED, Reason: reason, Message: err.Error(),
			NodeUid: last.GetNodeUid(), ProviderId: last.GetProviderId(), Cordoned: last.GetCordoned(),
		}
	}
	s := spec.Normalize(lease.GetSpec())
	return action.New(h.services, lease, session).Handle(ctx, kinds[spec.Kind(s)](s))
}

// validate does not trust the backend to have done so: backends differ.
func validate(lease *sluicev1.Lease) error {
	const maxID = 256
	if id := lease.GetActionId(); id == "" || len(id) > maxID {
		return fmt.Errorf("action_id: must be 1 to %d bytes long, because the node's record holds it", maxID)
	}
	return spec.Validate(lease.GetSpec())
}

// Run does the upkeep of the agent in charge until ctx ends: it gives back pods that an abandoned
// replace-first drain left detached. Call it once for each term of leadership.
func (h *Handlers) Run(ctx context.Context) error {
	defer h.services.Gate.Forget()
	h.services.Sweeper.Run(ctx)
	return nil
}

// A Right is one RBAC verb on one resource.
type Right struct {
	Verb, Group, Resource, Subresource string
	// Value is the value of the agent's Helm chart that grants it.
	Value string
	// Optional is set if only the quality of predictions depends on it.
	Optional bool
}

// Rights lists every cluster-wide right that the handlers can use.
func Rights() []Right { return public(kube.Rights()) }

// CountsRights lists the rights that a policy with an hourly limit also needs, on Options.Counts alone.
func CountsRights() []Right { return public(kube.CountsRights()) }

func public(all []kube.Right) (rights []Right) {
	for _, right := range all {
		rights = append(rights, Right{right.Verb, right.Group, right.Resource, right.Subresource, right.Value, right.Optional()})
	}
	return rights
}
