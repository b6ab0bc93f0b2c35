package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// finishTimeout is how long requests in flight get to finish when a drain ends. One that is abandoned may
// still take effect, after the drain has restored the node and reported.
const finishTimeout = 2 * time.Second

// answered is how a step ended.
type answered struct {
	step   plan.Step
	answer plan.Answer
	err    error
}

// send starts as many of the plan's steps as this drain's share of requests allows.
func (e *engine) send(ctx, requests context.Context) {
	for _, step := range e.plan.Steps {
		limit := e.share()
		if step.Urgent {
			limit += urgentInFlight
		}
		if e.state.InFlight() >= limit || ctx.Err() != nil {
			return
		}
		release := func(bool) {}
		if step.PDB != nil {
			var ok bool
			if release, ok = e.pdbs.claim(e.pdbCache, step.PDB); !ok {
				continue
			}
		}
		e.state.Sent(step, time.Now())
		api := e.api()
		go func() {
			result := answered{step: step}
			result.err = halt.Contain(func() (err error) {
				result.answer, err = e.carryOutInTime(requests, api, step)
				return err
			})
			result.answer = complete(result.answer, result.err)
			release(result.answer.Kind == model.Granted && step.Op == plan.Evict)
			e.answers <- result
			e.changed.Raise()
		}()
	}
}

// complete gives an answer its kind: that of the step's error, or Granted.
func complete(answer plan.Answer, err error) plan.Answer {
	failure, ok := errors.AsType[*kube.Error](err)
	switch {
	case err == nil:
		answer.Kind = cmp.Or(answer.Kind, model.Granted)
		return answer
	case !ok:
		return plan.Answer{Kind: model.Unavailable, Message: err.Error()}
	case failure.Kind == model.Forbidden:
		return plan.Answer{Kind: failure.Kind, Message: err.Error()}
	default:
		return plan.Answer{Kind: failure.Kind, By: failure.Webhook, RetryAfter: failure.RetryAfter, Message: failure.Err.Error()}
	}
}

// carryOutInTime abandons a step that has no answer by step.Until, and reports it as Unavailable.
func (e *engine) carryOutInTime(ctx context.Context, api *kube.Client, step plan.Step) (plan.Answer, error) {
	if step.Until.IsZero() {
		return e.carryOut(ctx, api, step)
	}
	bounded, cancel := context.WithDeadline(ctx, step.Until)
	defer cancel()
	answer, err := e.carryOut(bounded, api, step)
	if err != nil && bounded.Err() != nil {
		return plan.Answer{Kind: model.Unavailable, Message: "no answer came in time for the deadline"}, nil
	}
	return answer, err
}

// carryOut runs beside the engine's goroutine, and reads nothing that it changes.
func (e *engine) carryOut(ctx context.Context, api *kube.Client, step plan.Step) (plan.Answer, error) {
	switch step.Op {
	case plan.Evict:
		return plan.Answer{}, api.Evict(ctx, step.Pod, step.Grace)
	case plan.Delete, plan.Force:
		if step.Urgent {
			return plan.Answer{}, api.DeleteUrgently(ctx, step.Pod, step.Grace)
		}
		return plan.Answer{}, api.Delete(ctx, step.Pod, step.Grace)
	case plan.Replace:
		detachment, obstacle, err := replace.Evaluate(ctx, api, step)
		if err != nil || detachment == nil {
			return plan.Answer{Obstacle: obstacle}, err
		}
		detachment.Action = e.Action
		return replace.Detach(ctx, api, step.Pod, *detachment)
	case plan.Disconnect:
		return replace.Disconnect(ctx, api, e.networkPolicies, step)
	case plan.Reconnect:
		return plan.Answer{}, replace.Reconnect(ctx, api, step.Pod)
	case plan.Release:
		return plan.Answer{}, replace.Release(ctx, api, step.Pod)
	case plan.Examine:
		return examine(ctx, api, step), nil
	case plan.Locate:
		cluster, err := e.snapshots.Take(ctx, api, time.Now())
		if err != nil {
			return plan.Answer{}, err
		}
		return locate(ctx, api, cluster, step.Pod)
	default:
		return plan.Answer{}, fmt.Errorf("unknown step %d", step.Op)
	}
}

// locate finds out whether a pod would come back elsewhere.
func locate(ctx context.Context, api *kube.Client, view *snapshot.Cluster, pod *model.Pod) (plan.Answer, error) {
	node := view.Node(pod.Node)
	index, err := placement.IndexOf(ctx, api, view)
	if err != nil || node == nil {
		return plan.Answer{}, err
	}
	storage, err := view.StorageFor(ctx, api, node.Pods)
	if err != nil {
		return plan.Answer{}, err
	}
	cluster := placement.New(index, storage, placement.Chance{})
	cluster.Cordon(node.Name)
	for _, found := range cluster.PodsOn(node.Name) {
		if found.UID == pod.UID {
			return plan.Answer{Obstacle: cluster.Locate(found)}, nil
		}
	}
	return plan.Answer{}, nil
}

// collect takes in the answers that have come.
func (e *engine) collect(ctx context.Context) error {
	for {
		select {
		case result := <-e.answers:
			if err := e.take(ctx, result); err != nil {
				return err
			}
		default:
			return nil
		}
	}
}

func (e *engine) take(ctx context.Context, result answered) error {
	step, answer := result.step, result.answer
	e.state.Answered(step, answer, time.Now())
	log := e.Log.WithField("pod", step.Pod.String())
	switch {
	case answer.Kind != model.Granted:
		log.WithField("answer", answer.Message).Debug("Not granted")
	case step.Op == plan.Evict:
		log.Debug("Evicted")
		e.metrics.Evicted(model.Zone(e.Node))
	case step.Op == plan.Delete:
		log.Warn("Deleted without asking its PDB")
		e.forced(ctx, step, "Deleted", "without asking PodDisruptionBudgets")
	case step.Op == plan.Force:
		log.Warn("Deleted with zero grace")
		e.forced(ctx, step, "ForceDeleted", "with zero grace")
	case answer.Detached:
		log.Info("Detached, so that its replacement starts first")
	case answer.Disconnected:
		log.Info("Taken out of its Services")
	}
	// The planner decides when to try a request again. Any other error ends the drain, and so does a
	// right that stays missing. With a deadline, trouble with one pod must not cost the others their exit.
	denial := e.denials[step.Pod.UID]
	missingRight := denial.Lasts(result.err)
	e.denials[step.Pod.UID] = denial
	if failure, ok := errors.AsType[*kube.Error](result.err); ok && (e.state.HasDeadline() || !failure.Retried && !missingRight) {
		return nil
	}
	return result.err
}

// forced posts an event on the pod, and one on the node for the first pod of each step of the fallback.
func (e *engine) forced(ctx context.Context, step plan.Step, reason, how string) {
	e.Events.OnPod(ctx, step.Pod, reason, fmt.Sprintf("Deleted %s, to drain node %s", how, e.Node.Name))
	if step.Op > e.progress.forced {
		e.progress.forced = step.Op
		e.Events.OnNode(ctx, e.Node, corev1.EventTypeWarning, "DrainForced", fmt.Sprintf("Deleting pods %s, starting with %s", how, step.Pod))
	}
}

// finishRequests waits for every request in flight, abandoning them after finishTimeout.
func (e *engine) finishRequests(ctx context.Context, abandon func()) {
	defer time.AfterFunc(finishTimeout, abandon).Stop()
	hadRequests := e.state.InFlight() > 0
	for e.state.InFlight() > 0 {
		_ = e.take(ctx, <-e.answers) // The drain is ending for an earlier reason.
	}
	if hadRequests && e.plan.Phase != plan.Failed {
		e.plan = e.state.Next(e.pdbsIn, time.Now())
		e.plan.Phase = plan.Working
	}
}
