// Package drain empties a cordoned node. It watches the node, its pods and the PDBs, asks package plan
// what to do on every change, and does it.
package drain

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/metrics"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/handlers/internal/workload"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Requests in flight are limited, not pods in progress. Running drains get equal shares of the total.
const (
	totalInFlight = 64
	minInFlight   = 2
	// urgentInFlight is on top of a drain's share, which slow requests about other pods may have used up.
	urgentInFlight = 64
)

// Drainer holds what concurrent drains share.
type Drainer struct {
	pdbs        *sharedPDBs
	attachments *sharedAttachments
	unscheduled *workload.Unscheduled
	snapshots   *snapshot.Shared
	metrics     *metrics.Metrics
	running     atomic.Int32
}

// New makes no request.
func New(api *kube.Client, snapshots *snapshot.Shared, counters *metrics.Metrics) *Drainer {
	return &Drainer{
		pdbs: newSharedPDBs(api), attachments: kube.NewSharedWatch(api.Attachments(), volumeName), unscheduled: workload.NewUnscheduled(api),
		snapshots: snapshots, metrics: counters,
	}
}

// Hold keeps the shared watches going until release, so that drains which follow each other list nothing again.
func (d *Drainer) Hold() (release func()) {
	releasePDBs, releaseAttachments, releaseUnscheduled := d.pdbs.Hold(), d.attachments.Hold(), d.unscheduled.Hold()
	return func() {
		releasePDBs()
		releaseAttachments()
		releaseUnscheduled()
	}
}

// Unscheduled is the drains' watch on pods that have no node, for the policy to share.
func (d *Drainer) Unscheduled() *workload.Unscheduled { return d.unscheduled }

// Job is one attempt at draining one node.
type Job struct {
	API    *kube.Client
	Action string
	// Node is as the cordon left it, and Start is when this action first cordoned it.
	Node  *corev1.Node
	Start time.Time
	// Options is asked before every plan, because the policy, or a change to the node, can narrow them.
	Options func(*corev1.Node) plan.Options
	// Check is asked about each version of the node. Its error ends the drain.
	Check func(*corev1.Node) error
	// Last is the previous attempt's status, if any.
	Last *sluicev1.Status

	// Report takes progress. Its last call, before Run returns, has the whole outcome.
	Report func(*sluicev1.Status)
	// Confirm waits for the backend to confirm that the drain may go on.
	Confirm func(context.Context) error
	Events  *kube.Events
	Log     logrus.FieldLogger
}

// Run drains until the node is empty or the drain fails, and returns the node as it last saw it. When ctx
// ends, no new request is sent; those under way get a moment to finish unless lease has ended too.
func (d *Drainer) Run(ctx, lease context.Context, job Job) (*corev1.Node, error) {
	d.running.Add(1)
	defer func() {
		if d.running.Add(-1) == 0 {
			d.pdbs.forgetClaims()
		}
	}()
	defer d.Hold()()
	requests, abandon := context.WithCancel(lease)
	defer abandon()

	e := newEngine(d, job)
	defer d.pdbs.Listen(e.changed)()
	defer e.close()
	if err := e.open(ctx); err != nil {
		return job.Node, err
	}
	err := e.run(ctx, requests)
	e.finishRequests(ctx, abandon)
	status := e.status(ctx)
	if lease.Err() != nil {
		status.StopTime = timestamppb.Now()
	}
	e.Report(status)
	return e.Node, err
}

// share is how many requests one drain may have in flight.
func (d *Drainer) share() int {
	return max(totalInFlight/int(d.running.Load()), minInFlight)
}
