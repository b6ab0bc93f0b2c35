package driver

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// MaxNodes is the most nodes that a rollout may have. A view may hold twice as many, to fit a replacement for each.
	MaxNodes = 10_000
	// changeWait is well within spec.QueryTimeout.
	changeWait = time.Minute
	// problemAfter keeps a restart of the agent out of the rollout's message.
	problemAfter = 5 * time.Second
)

// Ask has a cluster's agent answer a query. Anything but an answer is an error.
type Ask func(query *sluicev1.ActionSpec) (*sluicev1.Status, error)

// ReadNodes returns the nodes that match a selector now. It stops early once it has more than most.
func ReadNodes(ask Ask, selector string, most int) (rollout.View, error) {
	view, _, err := readChanges(ask, selector, rollout.View{}, false, most)
	return view, err
}

// readChanges brings a view up to date, and if wait is set, first waits for it to be out of date. Between
// the pages of an answer a node that has changed may be missing, so the view is returned only after the last page.
func readChanges(ask Ask, selector string, view rollout.View, wait bool, most int) (_ rollout.View, changed bool, _ error) {
	for more := true; more && len(view) <= most; wait = false {
		// A dry run looks once. It answers at once even if nothing has changed, or no node matches.
		status, err := ask(&sluicev1.ActionSpec{DryRun: !wait, Kind: &sluicev1.ActionSpec_WaitForNodes{WaitForNodes: &sluicev1.WaitForNodes{
			Condition: sluicev1.NodeCondition_NODE_CONDITION_CHANGED, NodeSelector: selector, Known: view.Known(), Timeout: durationpb.New(changeWait),
		}}})
		if err != nil {
			return nil, false, err
		}
		changes := status.GetNodeChanges()
		if changes == nil { // If this were taken for an empty answer, every node would seem to have vanished.
			return nil, false, queue.Refuse(queue.Conflict, "the agent's answer lacks the nodes")
		}
		for _, state := range changes.GetNodes() {
			if !queue.ValidNodeText(state.GetName()) || !queue.ValidNodeText(state.GetUid()) {
				return nil, false, queue.Refuse(queue.Conflict, "the agent has listed a node without a valid name and UID")
			}
		}
		more = changes.GetMore()
		if len(changes.GetNodes())+len(changes.GetOutdated()) > 0 {
			view, changed = view.With(changes), true
		}
	}
	return view, changed, nil
}

// nodeFollower keeps a view of one cluster.
type nodeFollower struct {
	cluster, selector string
	latest            atomic.Pointer[nodeSnapshot]
	stop              context.CancelFunc
}

// nodeSnapshot has a view or, if there is none, may say why.
type nodeSnapshot struct {
	view    rollout.View
	problem string
}

func (r *run) followNodes(ctx context.Context, state *sluicev1.Rollout) {
	if r.nodes != nil {
		if r.nodes.cluster == state.GetCluster() {
			return
		}
		r.nodes.stop()
	}
	f := &nodeFollower{cluster: state.GetCluster(), selector: state.GetSpec().GetNodeSelector()}
	f.latest.Store(&nodeSnapshot{})
	f.stop = r.follow(ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			r.refresh(ctx, f)
		}
	})
	r.nodes = f
}

// refresh returns once the agent has given one complete answer, or ctx has ended.
func (r *run) refresh(ctx context.Context, f *nodeFollower) {
	var firstFailure time.Time
	r.retry(ctx, "read a rollout's nodes", func() error {
		err := r.look(ctx, f)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		noView := &nodeSnapshot{}
		if refused(err) && time.Since(firstFailure) >= problemAfter {
			noView.problem = err.Error()
		}
		if was := f.latest.Swap(noView); was.view != nil || was.problem != noView.problem {
			r.entry.due.raise()
		}
		if !refused(err) {
			// Wait for the database. Until it is back, each further query would log that it could not be deleted.
			r.retry(ctx, "read a rollout's nodes", func() error { return r.store.ProbeWrite(ctx) })
		}
		return err
	})
}

func (r *run) look(ctx context.Context, f *nodeFollower) error {
	view, began := f.latest.Load().view, time.Now()
	wait := view != nil
	if !wait {
		view = rollout.View{}
	}
	view, changed, err := readChanges(func(query *sluicev1.ActionSpec) (*sluicev1.Status, error) {
		status, err := r.queue.Ask(ctx, f.cluster, query, r.creator())
		if err == nil && status.GetState() != sluicev1.State_STATE_SUCCEEDED {
			err = queue.NoAnswer(f.cluster, status)
		}
		return status, err
	}, f.selector, view, wait, 2*MaxNodes)
	switch {
	case err != nil:
		return err
	case len(view) > 2*MaxNodes:
		return queue.Refuse(queue.Conflict, "more than %d nodes match the selector", 2*MaxNodes)
	case wait && !changed:
		// An agent that does not wait must not be asked in a busy loop.
		return clock.Sleep(ctx, time.Second-time.Since(began))
	}
	f.latest.Store(&nodeSnapshot{view: view})
	r.entry.due.raise()
	return nil
}
