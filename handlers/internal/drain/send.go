package drain

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
)

// landingTime is how long requests in flight get to finish when a drain ends. One that is abandoned may
// still take effect, after the drain has restored the node and reported.
const landingTime = 2 * time.Second

// answered is how a step ended. An error ends the drain.
type answered struct {
	step   plan.Step
	answer plan.Answer
	err    error
}

// send starts as many of the plan's steps as this drain's share of requests allows.
func (e *engine) send(ctx, requests context.Context) {
	for _, step := range e.plan.Steps {
		if e.state.InFlight() >= e.share() || ctx.Err() != nil {
			return
		}
		release := func(bool) {}
		if step.Budget != nil {
			var ok bool
			if release, ok = e.budgets.claim(step.Budget); !ok {
				continue
			}
		}
		e.state.Sent(step, time.Now())
		api := e.api()
		go func() {
			result := answered{step: step}
			result.err = halt.Contain(func() (err error) {
				result.answer, err = e.carryOut(requests, api, step)
				return err
			})
			release(result.answer.Kind == plan.Granted && step.Op == plan.Evict)
			e.answers <- result
			e.changed.Raise()
		}()
	}
}

// carryOut runs beside the engine's goroutine, and reads nothing that it changes.
func (e *engine) carryOut(ctx context.Context, api *kube.Client, step plan.Step) (plan.Answer, error) {
	switch step.Op {
	case plan.Evict:
		return api.Evict(ctx, step.Pod, step.Grace), nil
	case plan.Delete, plan.Force:
		return api.Delete(ctx, step.Pod, step.Grace), nil
	case plan.Replace:
		detachment, obstacle, err := replace.Study(ctx, api, step)
		if err != nil || detachment == nil {
			return plan.Answer{Kind: plan.Granted, Obstacle: obstacle}, err
		}
		detachment.Action = e.Action
		return replace.Detach(ctx, api, step.Pod, *detachment)
	case plan.Disconnect:
		return replace.Disconnect(ctx, api, e.networkPolicies, step)
	case plan.Reconnect:
		return replace.Reconnect(ctx, api, step.Pod)
	case plan.Release:
		return replace.Release(ctx, api, step.Pod)
	case plan.Locate:
		cluster, err := placement.Survey(ctx, api, step.Pod.Node)
		if err != nil {
			return plan.Answer{}, err
		}
		return locate(ctx, cluster, step.Pod)
	default:
		return plan.Answer{}, fmt.Errorf("unknown step %d", step.Op)
	}
}

// locate finds out whether a pod would come back elsewhere.
func locate(ctx context.Context, cluster *placement.Cluster, pod *plan.Pod) (plan.Answer, error) {
	if pod.Unmanaged() {
		return plan.Answer{Kind: plan.Granted, Obstacle: "it has no controller"}, nil
	}
	obstacle, err := cluster.Place(ctx, pod)
	return plan.Answer{Kind: plan.Granted, Obstacle: obstacle}, err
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
	if result.err != nil {
		answer = plan.Answer{Kind: plan.Unavailable, Message: result.err.Error()}
	}
	e.state.Answered(step, answer, time.Now())
	log := e.Log.WithField("pod", step.Pod.String())
	switch {
	case answer.Kind != plan.Granted:
		log.WithField("answer", answer.Message).Debug("Not granted")
	case step.Op == plan.Evict:
		log.Debug("Evicted")
		e.meter.Evicted(kube.Zone(e.Node))
	case step.Op == plan.Delete:
		log.Warn("Deleted without regard to its budget")
		e.forced(ctx, step, "Deleted", "without regard to disruption budgets")
	case step.Op == plan.Force:
		log.Warn("Deleted with zero grace")
		e.forced(ctx, step, "ForceDeleted", "with zero grace")
	case answer.Detached:
		log.Info("Detached, so that its replacement starts first")
	case answer.Disconnected:
		log.Info("Taken out of its Services")
	}
	return cmp.Or(result.err, e.missingRight(step.Pod, answer))
}

// missingRight ends the drain once RBAC has gone on refusing the requests about one pod.
func (e *engine) missingRight(pod *plan.Pod, answer plan.Answer) error {
	if answer.Kind != plan.Forbidden {
		delete(e.denials, pod.UID)
		return nil
	}
	if e.denials[pod.UID] == nil {
		e.denials[pod.UID] = &kube.Denial{}
	}
	if e.denials[pod.UID].Lasts(true) {
		return halt.Failed(answer.Reason(), "%s", answer.Message)
	}
	return nil
}

// forced posts an event on the pod, and one on the node for the first pod of each step of the fallback.
func (e *engine) forced(ctx context.Context, step plan.Step, reason, how string) {
	e.Events.OnPod(ctx, step.Pod, reason, fmt.Sprintf("Deleted %s, to drain node %s", how, e.Node.Name))
	if step.Op > e.progress.forced {
		e.progress.forced = step.Op
		e.Events.OnNode(ctx, e.Node, corev1.EventTypeWarning, "DrainForced", fmt.Sprintf("Deleting pods %s, starting with %s", how, step.Pod))
	}
}

// land waits for every request in flight, abandoning them after landingTime.
func (e *engine) land(ctx context.Context, abandon func()) {
	defer time.AfterFunc(landingTime, abandon).Stop()
	landed := e.state.InFlight() > 0
	for e.state.InFlight() > 0 {
		_ = e.take(ctx, <-e.answers) // The drain is ending for an earlier reason.
	}
	if landed && e.plan.Phase != plan.Failed {
		e.plan = e.state.Next(e.budgets.in, time.Now())
		e.plan.Phase = plan.Working
	}
}
