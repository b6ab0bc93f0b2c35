package plan_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// notice plays a drain with a two-minute deadline. Each pod uses all of its grace, no replacement ever comes,
// and a PDB that never allows a disruption covers the pods whose name starts with "db".
type notice struct {
	pods   []*model.Pod
	drain  *v1.DrainNode
	narrow func(*plan.Options)
	// late is how long after its creation the action is delivered.
	late time.Duration
}

func podOf(name string, graceSeconds int, edits ...func(*model.Pod)) *model.Pod {
	pod := &model.Pod{
		Namespace: "ns", Name: name, UID: types.UID(name), Ready: true, Grace: time.Duration(graceSeconds) * time.Second,
		Labels: labels.Set{"app": name[:2]}, Owner: model.Owner{Kind: "StatefulSet", UID: types.UID(name)},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func inWave(order int) func(*model.Pod) {
	return func(pod *model.Pod) { pod.Order, pod.ExplicitOrder = order, true }
}

func ofDeployment(pod *model.Pod) {
	pod.Owner.Kind, pod.Labels["pod-template-hash"] = "ReplicaSet", "h"
}

// play returns each step that changed a pod, and then the result.
func (n notice) play(t *testing.T) (story []string) {
	t.Helper()
	if n.drain == nil {
		n.drain = &v1.DrainNode{}
	}
	n.drain.Deadline, n.drain.SkipVolumeWait = durationpb.New(2*time.Minute), true
	options, err := plan.NewOptions(n.drain, epoch)
	if err != nil {
		t.Fatal(err)
	}
	if options.Agent = (types.NamespacedName{Namespace: "ns", Name: "agent"}); n.narrow != nil {
		n.narrow(&options)
	}
	pdbs := []model.PDB{{Namespace: "ns", Name: "db", Selector: labels.SelectorFromSet(labels.Set{"app": "db"}), Healthy: 1, Desired: 1, Expected: 1}}
	now, ends := epoch.Add(n.late), map[types.UID]time.Time{}
	drain := plan.New(options, now, now, nil)
	for range 1000 {
		n.pods = slices.DeleteFunc(n.pods, func(pod *model.Pod) bool { return !ends[pod.UID].IsZero() && !now.Before(ends[pod.UID]) })
		drain.Observe(n.pods, now)
		p := drain.Next(func(string) []model.PDB { return pdbs }, now)
		switch drain.Adopt(p, now); {
		case p.Phase == plan.Drained || p.Phase == plan.Failed:
			status := report.Status(drain, p, now)
			return append(story, fmt.Sprintf("%s %s, %d cut short", now.Sub(epoch), status.GetReason(), status.GetCounts().GetCutShort()))
		case p.Phase == plan.NeedsConfirmation:
			drain.Allow(p.ToConfirm)
		case len(p.Steps) == 0:
			now = p.Wake
			for _, pod := range n.pods {
				if end := ends[pod.UID]; !end.IsZero() && (now.IsZero() || end.Before(now)) {
					now = end
				}
			}
		}
		for _, step := range p.Steps {
			answer, grace := plan.Answer{Kind: model.Granted, Detached: step.Op == plan.Replace}, step.Pod.Grace
			if step.Grace != nil {
				grace = time.Duration(*step.Grace) * time.Second
			}
			switch verb := map[plan.Op]string{plan.Evict: "evict", plan.Delete: "delete", plan.Force: "force"}[step.Op]; {
			case step.Op == plan.Evict && step.Pod.Labels["app"] == "db":
				answer.Kind = model.PDBRefused
			case step.Op == plan.Replace:
				story = append(story, fmt.Sprintf("%s replace %s", now.Sub(epoch), step.Pod.Name))
			case verb != "":
				story = append(story, fmt.Sprintf("%s %s %s with %s", now.Sub(epoch), verb, step.Pod.Name, grace))
				if step.Pod.Name != "stuck" || step.Op == plan.Force {
					ends[step.Pod.UID] = now.Add(grace)
				}
			}
			drain.Sent(step, now)
			drain.Answered(step, answer, now)
		}
	}
	t.Fatalf("the drain does not end: %q", story)
	return nil
}

func TestEachPodGetsTheBestExitThatTheDeadlineAllows(t *testing.T) {
	waitedFor := func(pod *model.Pod) { pod.OptOut = model.OptOut{Key: "karpenter.sh/do-not-disrupt"} }
	for name, c := range map[string]struct {
		notice
		want []string
	}{
		"a PDB holds until each pod's own last moment": {
			notice{pods: []*model.Pod{podOf("db-quick", 5), podOf("db-slow", 60), podOf("web", 30)}},
			[]string{"0s evict web with 30s", "55s delete db-slow with 1m0s", "1m50s delete db-quick with 5s", "1m55s REASON_UNSPECIFIED, 0 cut short"},
		},
		"a grace period that does not fit is cut to what does": {
			notice{pods: []*model.Pod{podOf("db", 600), podOf("web", 600)}},
			[]string{"0s evict web with 1m58s", "0s delete db with 1m58s", "1m58s REASON_UNSPECIFIED, 2 cut short"},
		},
		"a late delivery does not move the deadline": {
			notice{pods: []*model.Pod{podOf("db-quick", 5), podOf("db-slow", 60)}, late: 90 * time.Second},
			[]string{"1m30s delete db-slow with 28s", "1m50s delete db-quick with 5s", "1m58s REASON_UNSPECIFIED, 1 cut short"},
		},
		"after the deadline a pod still gets a second": {
			notice{pods: []*model.Pod{podOf("db", 30)}, late: 150 * time.Second},
			[]string{"2m30s delete db with 1s", "2m31s REASON_UNSPECIFIED, 1 cut short"},
		},
		"an opt-out holds until the last moment": {
			notice{pods: []*model.Pod{podOf("batch", 30, waitedFor)}},
			[]string{"1m25s evict batch with 30s", "1m55s REASON_UNSPECIFIED, 0 cut short"},
		},
		"waves keep their order while there is time": {
			notice{pods: []*model.Pod{podOf("web", 10), podOf("proxy", 10, inWave(1))}},
			[]string{"0s evict web with 10s", "10s evict proxy with 10s", "20s REASON_UNSPECIFIED, 0 cut short"},
		},
		"waves share the time when one is blocked": {
			notice{pods: []*model.Pod{podOf("db", 10), podOf("proxy", 25, inWave(1)), podOf("storage", 25, inWave(2))}},
			[]string{"30s evict proxy with 25s", "1m0s evict storage with 25s", "1m45s delete db with 10s", "1m55s REASON_UNSPECIFIED, 0 cut short"},
		},
		"replacements start at once in every wave, and are waited for until the last moment": {
			notice{pods: []*model.Pod{podOf("web", 10), podOf("dns", 30, ofDeployment, inWave(1))}},
			[]string{"0s replace dns", "0s evict web with 10s", "1m25s evict dns with 30s", "1m55s REASON_UNSPECIFIED, 0 cut short"},
		},
		"the agent stays until it has told every other pod to stop": {
			notice{pods: []*model.Pod{podOf("agent", 30), podOf("db", 10)}},
			[]string{"1m45s delete db with 10s", "1m45s evict agent with 13s", "1m58s REASON_UNSPECIFIED, 1 cut short"},
		},
		"a protected namespace keeps its PDBs and its grace": {
			notice{pods: []*model.Pod{podOf("db", 10), podOf("web", 600)}, narrow: func(o *plan.Options) { o.EvictOnly = []string{"ns"} }},
			[]string{"0s evict web with 10m0s", "2m0s REASON_DEADLINE, 0 cut short"},
		},
		"a policy that no longer allows it leaves only evictions": {
			notice{pods: []*model.Pod{podOf("db", 10), podOf("batch", 10, waitedFor)}, narrow: func(o *plan.Options) { o.MeetsDeadline = false }},
			[]string{"2m0s REASON_DEADLINE, 0 cut short"},
		},
		"the policy's least time for eviction comes first": {
			notice{pods: []*model.Pod{podOf("db", 100)}, narrow: func(o *plan.Options) { o.MinEviction = time.Minute }},
			[]string{"1m0s delete db with 58s", "1m58s REASON_UNSPECIFIED, 1 cut short"},
		},
		"a timeout with no fallback does not end it early": {
			notice{pods: []*model.Pod{podOf("db", 10)}, drain: &v1.DrainNode{EvictionTimeout: durationpb.New(time.Second)}},
			[]string{"1m45s delete db with 10s", "1m55s REASON_UNSPECIFIED, 0 cut short"},
		},
		"a fallback begins at its own timeout": {
			notice{pods: []*model.Pod{podOf("db", 10)}, drain: &v1.DrainNode{EvictionTimeout: durationpb.New(time.Minute), Fallback: v1.Fallback_FALLBACK_DELETE}},
			[]string{"1m0s delete db with 10s", "1m10s REASON_UNSPECIFIED, 0 cut short"},
		},
		"a pod that does not stop is never force-deleted unasked": {
			notice{pods: []*model.Pod{podOf("stuck", 10)}},
			[]string{"0s evict stuck with 10s", "2m0s REASON_DEADLINE, 0 cut short"},
		},
		"and if asked, at the deadline": {
			notice{pods: []*model.Pod{podOf("stuck", 100)}, drain: &v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}},
			[]string{"0s evict stuck with 1m40s", "2m0s force stuck with 0s", "2m0s REASON_UNSPECIFIED, 0 cut short"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := c.play(t); !slices.Equal(got, c.want) {
				t.Errorf("got  %q\nwant %q", got, c.want)
			}
		})
	}
}

// On a loaded API server, a short timeout would otherwise end with "is about to be evicted".
func TestATimeoutWaitsForTheAnswersThatExplainIt(t *testing.T) {
	options, err := plan.NewOptions(&v1.DrainNode{EvictionTimeout: durationpb.New(time.Second)}, epoch)
	if err != nil {
		t.Fatal(err)
	}
	noPDBs, now := func(string) []model.PDB { return nil }, epoch.Add(time.Minute) // Listing the pods took that long.
	drain := plan.New(options, epoch, epoch, nil)
	drain.Observe([]*model.Pod{podOf("db", 30)}, now)
	steps := drain.Next(noPDBs, now).Steps
	if len(steps) != 1 {
		t.Fatalf("want one eviction, got %v", steps)
	}
	drain.Sent(steps[0], now)

	if p := drain.Next(noPDBs, now.Add(3*time.Second)); p.Phase != plan.Working || len(p.Steps) > 0 {
		t.Errorf("want it to wait for the answer, and send nothing: %+v", p)
	}
	if p := drain.Next(noPDBs, now.Add(time.Minute)); p.Phase != plan.Failed {
		t.Errorf("want it not to wait for ever: %+v", p)
	}
	now = now.Add(3 * time.Second)
	drain.Answered(steps[0], plan.Answer{Kind: model.PDBRefused}, now)
	if p := drain.Next(noPDBs, now); p.Phase != plan.Failed || report.Status(drain, p, now).GetReason() != v1.Reason_REASON_DISRUPTION_BUDGET {
		t.Errorf("want it to fail on the PDB: %v", report.Status(drain, p, now))
	}
}

func TestAPodThatHasStoppedByTheNextAttemptIsStillCutShort(t *testing.T) {
	options, err := plan.NewOptions(&v1.DrainNode{Deadline: durationpb.New(time.Minute)}, epoch)
	if err != nil {
		t.Fatal(err)
	}
	drain := plan.New(options, epoch, epoch, &v1.Status{
		Counts: &v1.PodCounts{Remaining: 1},
		Pods:   []*v1.PodReport{{Uid: "job", Outcome: v1.Outcome_OUTCOME_TERMINATING, CutShort: true}},
	})

	drain.Observe([]*model.Pod{podOf("job", 0, func(pod *model.Pod) { pod.Finished, pod.DueBy = true, epoch })}, epoch)
	drain.Observe(nil, epoch)

	if status := report.Status(drain, drain.Next(nil, epoch), epoch); status.GetCounts().GetCutShort() != 1 {
		t.Errorf("%v", status)
	}
}
