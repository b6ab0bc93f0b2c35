package drain

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/handlers/internal/workload"
)

const (
	// MinRetryTimeout is the least time that a request is given, however little of the timeout is left.
	MinRetryTimeout = 5 * time.Second

	// Each plan looks at every pod, and every pod causes a few events. Pausing between plans in
	// proportion to the pods keeps a drain's cost linear.
	pausePerPod = 50 * time.Microsecond
	maxPause    = 100 * time.Millisecond
)

// engine is one running drain. All its fields belong to the goroutine in run.
type engine struct {
	*Drainer
	Job
	state *plan.Drain
	plan  plan.Plan

	changed      wake.Signal
	answers      chan answered
	node         *kube.WatchCache[*corev1.Node, *corev1.Node]
	pods         *kube.WatchCache[*corev1.Pod, *model.Pod]
	pdbCache     *pdbCache
	volumes      *Volumes // Not opened until the plan asks for them.
	replacements *replace.Replacements
	workloads    *workload.Tracker
	// networkPolicies is also used by requests in flight.
	networkPolicies *replace.NetworkPolicies
	denials         map[types.UID]kube.Denial

	watched  *corev1.Node // The node's last version from its watch.
	podCount int
	// listedAt is set while the pods come from a live list, begun then, after every wait was over.
	listedAt time.Time
	// arrivals is set when a pod has appeared since the node was last read.
	arrivals bool
	// unstored is set while the backend may not have stored all the workloads that are waited for.
	unstored bool
	// workloadsDue is when the workloads have to be looked at again.
	workloadsDue time.Time
	progress     progress
}

func newEngine(d *Drainer, job Job) *engine {
	changed := wake.New()
	state := plan.New(job.Options(job.Node), job.Start, time.Now(), job.Last)
	state.Workloads.Awaited = job.Last.GetWorkloads() // For the result of an attempt that ends before its first plan.
	return &engine{
		Drainer: d, Job: job, changed: changed,
		state:           state,
		answers:         make(chan answered, totalInFlight+urgentInFlight),
		node:            kube.NewWatchCache(job.API.NodeNamed(job.Node.Name), kube.Whole[*corev1.Node], changed.Raise),
		pods:            kube.NewWatchCache(job.API.PodsOn(job.Node.Name), model.NewPod, changed.Raise),
		volumes:         d.Volumes(job.Node, job.Last != nil),
		replacements:    replace.NewReplacements(job.API, changed.Raise),
		workloads:       workload.NewTracker(job.API, d.unscheduled, job.Node.Name, job.Last.GetWorkloads(), changed),
		networkPolicies: replace.NewNetworkPolicies(job.API),
		denials:         map[types.UID]kube.Denial{},
		progress:        progress{last: job.Last},
	}
}

// api is a client that keeps to the eviction timeout through an outage.
func (e *engine) api() *kube.Client {
	return e.API.WithRetryTimeout(max(time.Until(e.state.TimesOutAt()), MinRetryTimeout))
}

func (e *engine) open(ctx context.Context) error {
	api := e.api()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		e.pdbCache, err = e.pdbs.OpenCurrent(ctx, api)
		return err
	})
	group.Go(func() error {
		// In this order, finding the node unchanged proves that the pods are its own.
		if err := e.pods.List(ctx, api); err != nil {
			return err
		}
		return e.node.List(ctx, api)
	})
	return group.Wait()
}

func (e *engine) close() {
	e.node.Stop()
	e.pods.Stop()
	e.volumes.Close()
	e.replacements.Stop()
	e.workloads.Stop()
	e.metrics.Blocked(e.progress.blocked, nil)
}

// pdbsIn returns a namespace's PDBs, for the planner.
func (e *engine) pdbsIn(namespace string) []model.PDB { return e.pdbs.in(e.pdbCache, namespace) }

// run plans and acts until the drain is over. Requests about pods run under their own context.
func (e *engine) run(ctx, requests context.Context) error {
	for ctx.Err() == nil {
		if err := e.observe(ctx); err != nil {
			return err
		}
		now := time.Now()
		e.plan = e.state.Next(e.pdbsIn, now)
		e.state.Adopt(e.plan, now)

		var err error
		switch e.plan.Phase {
		case plan.Working:
			err = e.work(ctx, requests)
		case plan.NeedsConfirmation:
			err = e.confirmFallback(ctx)
		case plan.NeedsVolumes:
			err = e.volumes.Open(ctx, e.API.WithRetryTimeout(max(e.state.Options.VolumeTimeout, MinRetryTimeout)), e.changed)
		case plan.Failed:
			return e.failure()
		case plan.Drained:
			if !e.listedAt.IsZero() {
				return nil
			}
			e.listedAt = time.Now()
			err = e.pods.List(ctx, e.api())
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// observe brings the state up to date with all that has been watched and answered.
func (e *engine) observe(ctx context.Context) error {
	// Only news from the watch replaces a node that has been read live since.
	switch node := e.node.Get("", e.Node.Name); {
	case node == nil:
		return e.gone(ctx)
	case node != e.watched:
		if err := e.check(node); err != nil {
			return err
		}
		e.watched = node
	}
	if err := cmp.Or(e.pods.Forbidden(), e.node.Forbidden(), e.pdbCache.Forbidden(), e.volumes.Forbidden()); err != nil {
		return err
	}
	if err := e.collect(ctx); err != nil {
		return err
	}
	e.state.Options = e.Options(e.Node)
	pods := e.pods.Items()
	if err := model.CheckRecords(pods...); err != nil {
		return err
	}
	e.podCount = len(pods)
	e.volumes.NotePods(pods)
	if e.state.Observe(pods, time.Now()) {
		e.arrivals = true
	}
	if e.state.Options.ReplaceFirst {
		e.replacements.Observe(ctx, pods, e.state.ObserveReplacement)
	}
	if err := e.observeWorkloads(ctx, pods); err != nil || !e.volumes.opened() {
		return err
	}
	names, err := e.volumes.Attached(ctx, e.api(), e.plan.Staying())
	e.state.ObserveVolumes(names)
	return err
}

func (e *engine) observeWorkloads(ctx context.Context, pods []*model.Pod) error {
	if options := e.state.Options; options.ListWorkloads {
		news, err := e.workloads.Await(ctx, e.api(), model.Where(pods, options.Stops))
		if err != nil {
			return err
		}
		e.unstored = e.unstored || news
	}
	e.state.Workloads, e.workloadsDue = e.workloads.Observe(ctx, e.state.Controllers(), time.Now())
	return nil
}

// check ends the drain unless the node, which may be nil, is the same one, still cordoned and still this action's.
func (e *engine) check(node *corev1.Node) error {
	if err := model.StillCordoned(e.Node, node); err != nil {
		return err
	}
	if err := e.Check(node); err != nil {
		return err
	}
	e.Node = node
	e.volumes.noteNode(node)
	e.state.Unreachable = model.Unreachable(node)
	return nil
}

// recheck is check on a live read. The node's watch and the pods' are not in step, so a new pod may be
// the first sign of an uncordon or of a new node, and must then not be touched.
func (e *engine) recheck(ctx context.Context) error {
	node, err := e.api().Node(ctx, e.Node.Name)
	if err != nil {
		return err
	}
	e.arrivals = false
	return e.check(node)
}

// gone ends the drain of a node that its watch shows deleted. A watch shows a replacement as a deletion
// first, and callers take a missing node to mean that nothing is left to drain, so it looks again.
func (e *engine) gone(ctx context.Context) error {
	if successor, err := e.API.WithRetryTimeout(MinRetryTimeout).Node(ctx, e.Node.Name); err == nil && successor != nil && successor.UID != e.Node.UID {
		return model.SameNode(e.Node, successor)
	}
	return model.SameNode(e.Node, nil)
}

func (e *engine) work(ctx, requests context.Context) error {
	if e.arrivals && len(e.plan.Steps) > 0 {
		return e.recheck(ctx)
	}
	if e.unstored {
		e.unstored = false
		_, err := e.confirm(ctx)
		return err
	}
	e.send(ctx, requests)
	e.listedAt = time.Time{}
	e.pods.Follow(ctx)
	e.node.Follow(ctx)

	planned := time.Now()
	next := wake.Earliest(wake.Earliest(e.plan.Wake, e.workloadsDue), e.publish(ctx))
	var alarm <-chan time.Time
	if !next.IsZero() {
		alarm = time.After(time.Until(next))
	}
	select {
	case <-ctx.Done():
	case <-alarm:
	case <-e.changed:
		time.Sleep(min(time.Duration(e.podCount)*pausePerPod, maxPause) - time.Since(planned))
	}
	return nil
}

// confirm reports, and waits for the backend's confirmation until the plan is due.
func (e *engine) confirm(ctx context.Context) (confirmed bool, err error) {
	e.Report(e.status(ctx))
	bounded := ctx
	if !e.plan.Due.IsZero() {
		var cancel func()
		bounded, cancel = context.WithDeadline(ctx, e.plan.Due)
		defer cancel()
	}
	if err = e.Confirm(bounded); err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return false, nil
	}
	return err == nil, err
}

// confirmFallback makes sure, just before each step of the fallback, that it is still wanted on this node.
func (e *engine) confirmFallback(ctx context.Context) error {
	if confirmed, err := e.confirm(ctx); !confirmed {
		return err
	}
	if err := e.recheck(ctx); err != nil {
		return err
	}
	// The policy may have changed while the backend took its time. The next plan then does without this step.
	if e.Options(e.Node).Fallback >= e.plan.ToConfirm {
		e.state.Allow(e.plan.ToConfirm)
	}
	return nil
}

func (e *engine) failure() error {
	status := report.Status(e.state, e.plan, time.Time{})
	if err := cmp.Or(e.pods.Err(), e.node.Err(), e.pdbCache.Err(), e.volumes.Err()); err != nil {
		return halt.Failed(halt.From(err).Reason, "%s; but that may be out of date: %v", status.GetMessage(), err)
	}
	return halt.Failed(status.GetReason(), "%s", status.GetMessage())
}
