package driver

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// actionTTL lets an action wait for a policy's weekly window. It must never change: a
// repeated request id with another ttl is refused, which would fail the nodes in flight at an upgrade.
const actionTTL = 7 * 24 * time.Hour

// actionFollower makes sure that one action exists, and follows it to its end.
type actionFollower struct {
	request   *sluicev1.CreateActionRequest
	latest    atomic.Pointer[sluicev1.Action]
	stop      context.CancelFunc
	canceling bool
}

// followActions is given only states that have been stored.
func (r *run) followActions(ctx context.Context, state *sluicev1.Rollout) {
	named := make(map[string]*actionFollower, len(r.actions))
	for _, n := range state.GetNodes() {
		wanted := n.GetAction()
		if wanted == nil {
			continue
		}
		f := r.actions[wanted.GetRequestId()]
		if f == nil {
			f = &actionFollower{request: &sluicev1.CreateActionRequest{
				Cluster: n.GetCluster(), RequestId: wanted.GetRequestId(), Spec: wanted.GetSpec(), Ttl: durationpb.New(actionTTL),
			}}
		}
		if f.stop == nil || wanted.GetCancel() && !f.canceling {
			r.restart(ctx, f, wanted.GetCancel())
		}
		named[wanted.GetRequestId()] = f
	}
	for requestID, f := range r.actions {
		if named[requestID] == nil {
			f.stop()
		}
	}
	r.actions = named
}

func (r *run) restart(ctx context.Context, f *actionFollower, cancel bool) {
	if f.stop != nil {
		f.stop()
	}
	f.canceling = cancel
	f.stop = r.follow(ctx, func(ctx context.Context) {
		r.retry(ctx, "follow a rollout's action", func() error { return r.createAndWatch(ctx, f, cancel) })
	})
}

// createAndWatch creates even an action that is to be canceled. A replica that has not heard of the cancel could otherwise create it afterwards.
func (r *run) createAndWatch(ctx context.Context, f *actionFollower, cancel bool) error {
	action, err := r.queue.Create(ctx, f.request, r.creator())
	switch {
	case queue.Refused(err, queue.Exhausted):
		r.report(f, f.uncreated(sluicev1.State_STATE_PENDING, "waiting, because the cluster has as many unfinished actions as the server allows"))
		return err
	case refused(err):
		r.report(f, f.uncreated(sluicev1.State_STATE_FAILED, "the server refused it: "+err.Error()))
		return nil
	case err != nil:
		return err
	}
	if cancel {
		if _, err := r.queue.Cancel(ctx, action.GetCluster(), action.GetId(), r.creator()); err != nil {
			return err
		}
	}
	return r.queue.WatchAction(ctx, action.GetId(), func(action *sluicev1.Action) error {
		r.report(f, action)
		return nil
	})
}

func (r *run) creator() string { return fmt.Sprintf("rollout %.8s", r.entry.id) }

// uncreated stands in for an action that the queue did not take.
func (f *actionFollower) uncreated(state sluicev1.State, message string) *sluicev1.Action {
	return &sluicev1.Action{Spec: f.request.GetSpec(), Status: &sluicev1.Status{State: state, Message: message}}
}

// report never goes back from a final state, because a follower that has been restarted overlaps with its predecessor.
func (r *run) report(f *actionFollower, action *sluicev1.Action) {
	for {
		was := f.latest.Load()
		if spec.Final(was.GetStatus().GetState()) {
			return
		}
		if f.latest.CompareAndSwap(was, action) {
			r.entry.due.raise()
			return
		}
	}
}
