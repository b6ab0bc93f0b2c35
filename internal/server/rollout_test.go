package server

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	replace, reboot = sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE, sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT

	succeeded = sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED
	paused    = sluicev1.RolloutState_ROLLOUT_STATE_PAUSED
	aborted   = sluicev1.RolloutState_ROLLOUT_STATE_ABORTED
)

func rolloutOf(mode sluicev1.RolloutMode, selector string, clusters ...string) *sluicev1.RolloutSpec {
	return &sluicev1.RolloutSpec{Mode: mode, NodeSelector: selector, Clusters: clusters}
}

func (r *rig) roll(spec *sluicev1.RolloutSpec) string {
	r.t.Helper()
	response, err := r.CreateRollout(r.root(), &sluicev1.CreateRolloutRequest{Spec: spec})
	check(r.t, err)
	return response.GetRollout().GetId()
}

func (r *rig) rollout(id string) *sluicev1.Rollout {
	r.t.Helper()
	response, err := r.GetRollout(r.root(), &sluicev1.GetRolloutRequest{Id: id})
	check(r.t, err)
	return response.GetRollout()
}

// await watches a rollout until it meets the condition, and returns it as put together from the changes.
func (r *rig) await(id string, condition func(*sluicev1.Rollout) bool) *sluicev1.Rollout {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.root(), waitTimeout)
	defer cancel()
	stream, err := r.WatchRollout(ctx, &sluicev1.WatchRolloutRequest{Id: id})
	check(r.t, err)
	for seen := (*sluicev1.Rollout)(nil); ; {
		response, err := stream.Recv()
		if err != nil {
			r.t.Fatalf("%v, after {%v}", err, seen)
		}
		next := response.GetRollout()
		if seen != nil {
			for _, n := range next.GetNodes() {
				seen.Nodes[n.GetPosition()] = n
			}
			next.Nodes = seen.GetNodes()
		}
		if seen = next; condition(seen) {
			if seen.GetFinishTime() != nil && !errors.Is(errorOf(stream.Recv()), io.EOF) {
				r.t.Error("the watch goes on after the final state")
			}
			return seen
		}
	}
}

func (r *rig) awaitState(id string, state sluicev1.RolloutState) *sluicev1.Rollout {
	r.t.Helper()
	return r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetState() == state })
}

func TestAWholeRolloutOfEachMode(t *testing.T) {
	const (
		replaced = "map[delete n1:1 delete n2:1 drain n1:1 drain n2:1 taint n1:1 taint n2:1 wait n1:1 wait n2:1]"
		swapped  = "map[TASK_KIND_ADD n1:1 TASK_KIND_ADD n2:1 TASK_KIND_REMOVE n1:1 TASK_KIND_REMOVE n2:1]"
	)
	onBoth(t, func(t *testing.T, r *rig) {
		for name, c := range map[string]struct {
			spec                  *sluicev1.RolloutSpec
			nodes, actions, tasks string
		}{
			"replace": {&sluicev1.RolloutSpec{Mode: replace}, "[n3 n4]", replaced, swapped},
			"managed": {&sluicev1.RolloutSpec{Mode: replace, Managed: true}, "[n3 n4]", replaced, "map[]"},
			"surge": {
				&sluicev1.RolloutSpec{Mode: replace, MaxSurge: "2", MaxUnavailable: "0"}, "[n3 n4]",
				"map[delete n1:1 delete n2:1 drain n1:1 drain n2:1 taint n1:1 taint n2:1]", swapped,
			},
			"reboot": {
				&sluicev1.RolloutSpec{Mode: reboot}, "[n1 n2]",
				"map[drain n1:1 drain n2:1 taint n1:2 taint n2:2 uncordon n1:1 uncordon n2:1 wait n1:1 wait n2:1]", "map[TASK_KIND_REBOOT n1:1 TASK_KIND_REBOOT n2:1]",
			},
		} {
			check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: name})))
			p := newPool(t, name, 2)
			p.connect(r)
			p.runTasks(r)
			c.spec.Clusters, c.spec.NodeSelector = []string{name}, "all"
			watched := r.awaitState(r.roll(c.spec), succeeded)
			equal(t, name+": the watch's changes against a get", cmp.Diff(watched, r.rollout(watched.GetId()), protocmp.Transform()), "")
			nodes, actions, tasks := p.counts()
			equal(t, name, [3]string{nodes, actions, tasks}, [3]string{c.nodes, c.actions, c.tasks})
		}
	})
}
