package plan_test

import (
	"flag"
	"reflect"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// check runs a property on a fixed seed, unless -rapid.seed or -rapid.checks asks for something else.
func check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1500", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}

// trial is one drain of a world, with the history against which its steps are judged.
type trial struct {
	*world
	drain     *plan.Drain
	confirmed v1.Fallback
	refused   map[types.UID]bool // Since the timeout.
	lastTried map[types.UID]bool // An eviction at its last moment was not granted.
	deleted   map[types.UID]bool
	listed    bool
	crashes   int
}

func TestEveryDrainIsSafeAndEnds(t *testing.T) {
	reached := map[string]int{}
	check(t, func(t *rapid.T) {
		w := newWorld(t)
		tr := &trial{world: w}
		tr.attempt(nil)
		// Each pod can use up the fallback's waits once, and each attempt can add its allowance.
		latest := epoch.Add(w.options.EvictionTimeout + 2*time.Minute + 15*(w.options.DeleteTimeout+2*time.Minute))

		for range 5000 {
			if p, over := tr.turn(); over {
				status := report.Status(tr.drain, p, epoch)
				tr.judgeResult(p, status)
				reached[map[bool]string{true: "safe", false: "not safe"}[status.GetSafeToPowerOff()]]++
				reached["forced"] += int(status.GetCounts().GetForceDeleted())
				reached["deleted"] += int(status.GetCounts().GetDeleted())
				reached["cut short"] += int(status.GetCounts().GetCutShort())
				reached["last moment"] += len(tr.lastTried)
				reached[status.GetReason().String()]++
				return
			}
			if w.now.After(latest) {
				break
			}
		}
		t.Fatalf("the drain has not ended after %s", w.now.Sub(epoch))
	})
	for _, outcome := range []string{"safe", "not safe", "deleted", "forced", "cut short", "last moment", v1.Reason_REASON_DEADLINE.String()} {
		if reached[outcome] == 0 && !t.Failed() {
			t.Errorf("no drain ended with %q, so nothing was shown about it", outcome)
		}
	}
}

// attempt starts the drain as a new agent would, from the last status.
func (tr *trial) attempt(last *v1.Status) {
	tr.drain = plan.New(tr.options, epoch, tr.now, last)
	tr.drain.Unreachable = tr.unreachable
	tr.confirmed, tr.refused, tr.deleted, tr.requests, tr.listed = 0, map[types.UID]bool{}, map[types.UID]bool{}, nil, false
	tr.lastTried = map[types.UID]bool{}
	tr.seenPods, tr.seenPDBs = slices.Clone(tr.pods), slices.Clone(tr.pdbs)
}

// turn plans once, as the engine does, and lets one thing happen.
func (tr *trial) turn() (p plan.Plan, over bool) {
	tr.drain.Observe(tr.seenPods, tr.now)
	p = tr.drain.Next(tr.pdbsIn, tr.now)
	if again := tr.drain.Next(tr.pdbsIn, tr.now); !reflect.DeepEqual(p, again) {
		tr.t.Fatalf("planning changed something:\n%+v\n%+v", p, again)
	}
	tr.drain.Adopt(p, tr.now)
	switch p.Phase {
	case plan.Failed:
		return p, true
	case plan.Drained:
		over, tr.listed, tr.seenPods = tr.listed, true, slices.Clone(tr.pods)
	case plan.NeedsConfirmation:
		tr.confirmed = p.ToConfirm
		tr.drain.Allow(p.ToConfirm)
	case plan.NeedsVolumes:
		tr.drain.ObserveVolumes(tr.volumes)
	case plan.Working:
		tr.listed = false
		if report.Status(tr.drain, p, epoch).GetSafeToPowerOff() {
			tr.t.Fatal("safe to power off while at work")
		}
		for _, step := range p.Steps {
			tr.judgeStep(step)
			tr.drain.Sent(step, tr.now)
			tr.requests = append(tr.requests, &request{step: step})
		}
		tr.letSomethingHappen(p)
	}
	return p, over
}

func (tr *trial) letSomethingHappen(p plan.Plan) {
	switch what := oneOf(tr.t, "what", "progress", "progress", "progress", "stir", "pods", "PDBs", "stand-ins", "crash"); {
	case what == "stir":
		tr.stir()
	case what == "pods":
		tr.seenPods = slices.Clone(tr.pods)
	case what == "PDBs":
		tr.seenPDBs = slices.Clone(tr.pdbs)
	case what == "stand-ins":
		for _, pod := range tr.seenPods {
			tr.drain.ObserveReplacement(pod, oneOf(tr.t, "stand-in", plan.Replacement{Available: tr.now}, plan.Replacement{Available: epoch},
				plan.Replacement{}, plan.Replacement{Unwanted: true}))
		}
	case what == "crash" && tr.crashes < 2 && chance(tr.t, "crashes", 4):
		tr.crashes++
		tr.now = tr.now.Add(oneOf(tr.t, "downtime", time.Second, time.Minute))
		tr.attempt(report.Status(tr.drain, p, epoch))
	case len(tr.requests) > 0:
		tr.advance(rapid.IntRange(0, len(tr.requests)-1).Draw(tr.t, "request"))
	case !slices.Equal(tr.seenPods, tr.pods):
		tr.seenPods = slices.Clone(tr.pods)
	case !p.Wake.After(tr.now):
		tr.t.Fatalf("nothing is under way, and the plan wakes at %s", p.Wake)
	default:
		tr.judgeSleep(p)
		tr.now = p.Wake
	}
}

func (tr *trial) advance(i int) {
	r := tr.requests[i]
	if r.answer == nil {
		r.answer = new(tr.process(r.step))
		return
	}
	tr.requests = slices.Delete(tr.requests, i, i+1)
	tr.drain.Answered(r.step, *r.answer, tr.now)
	refusal := r.answer.Kind == model.PDBRefused || r.answer.Kind == model.WebhookRefused
	if r.step.Op == plan.Evict && refusal && tr.timedOut() {
		tr.refused[r.step.Pod.UID] = true
	}
	if r.step.Op == plan.Evict && r.answer.Kind != model.Granted && tr.pastLastMoment(r.step.Pod) {
		tr.lastTried[r.step.Pod.UID] = true
	}
	if r.answer.Kind == model.Granted && (r.step.Op == plan.Delete || r.step.Op == plan.Evict) {
		tr.deleted[r.step.Pod.UID] = true
	}
}

func (tr *trial) timedOut() bool {
	return !tr.now.Before(epoch.Add(tr.options.EvictionTimeout)) || tr.drain.HasDeadline() && !tr.now.Before(tr.options.Deadline)
}

// allowedGrace and lastMoment are the test's own reading of the documented rules.
func (tr *trial) allowedGrace(pod *model.Pod) time.Duration {
	if tr.options.MaxGrace > 0 && pod.Namespace != "protected" {
		return min(pod.Grace, tr.options.MaxGrace)
	}
	return pod.Grace
}

func (tr *trial) lastMoment(pod *model.Pod) time.Time {
	return tr.options.Deadline.Add(-tr.allowedGrace(pod) - 5*time.Second)
}

func (tr *trial) pastLastMoment(pod *model.Pod) bool {
	return tr.options.MeetsDeadline && !tr.now.Before(tr.lastMoment(pod))
}

// judgeSleep lets no pod's last moment go by, unless the API server has just failed a request about it.
func (tr *trial) judgeSleep(p plan.Plan) {
	for _, v := range p.Verdicts {
		pod := v.Pod
		exempt := v.Outcome == v1.Outcome_OUTCOME_LEFT || v.Reason == v1.Reason_REASON_UNMANAGED || pod.Namespace == "protected" || pod.Name == tr.options.Agent.Name
		failing := (tr.lastTried[pod.UID] || tr.options.SkipEviction) && pod.Last.Kind == model.Unavailable
		if tr.options.MeetsDeadline && !exempt && !failing && pod.StoppingSince.IsZero() && p.Wake.After(tr.lastMoment(pod.Pod)) {
			tr.t.Fatalf("at %s, the plan sleeps through the last moment of %+v", tr.now.Sub(epoch), *pod.Pod)
		}
	}
}

func (tr *trial) judgeStep(step plan.Step) {
	o, pod := tr.options, step.Pod
	must := func(holds bool, broken string) {
		if !holds {
			tr.t.Fatalf("step %d on %+v at %s: %s", step.Op, *pod, tr.now.Sub(epoch), broken)
		}
	}
	must(!pod.Mirror && pod.Owner.Kind != "DaemonSet" && !pod.OptOut.Skip && o.Selector.Matches(pod.Labels), "the pod is to be left")
	must(step.Op == plan.Force || !o.ProtectUnmanaged || !pod.Unmanaged(), "the pod is protected")
	must(!slices.ContainsFunc(tr.requests, func(r *request) bool { return r.step.Pod.UID == pod.UID }), "another is under way")
	must((step.Grace != nil && *step.Grace == 0) == (step.Op == plan.Force), "zero grace belongs to the last step alone")
	must(step.Grace == nil || pod.Namespace != "protected", "the policy protects its grace")
	waits := pod.OptOut.Key == "wait" || tr.now.Before(pod.OptOut.Until)

	if step.Op == plan.Evict || step.Op == plan.Delete {
		want, got := tr.allowedGrace(pod), pod.Grace
		if o.MeetsDeadline && pod.Namespace != "protected" {
			want = min(want, max(o.Deadline.Sub(tr.now)-2*time.Second, time.Second).Truncate(time.Second))
		}
		if step.Grace != nil {
			got = time.Duration(*step.Grace) * time.Second
		}
		must(got == want, "it does not get all the grace that fits, and no more")
	}
	if step.Op == plan.Delete && tr.pastLastMoment(pod) && pod.Namespace != "protected" && (tr.lastTried[pod.UID] || o.SkipEviction) {
		return
	}

	switch step.Op {
	case plan.Evict:
		must(!waits || tr.confirmed != 0 || tr.pastLastMoment(pod), "it asks to be waited for")
	case plan.Disconnect:
		must(!waits && pod.Detached != nil && o.ConnectionDrain > 0, "only a replaced pod leaves its Services, and only if asked")
	case plan.Delete, plan.Force:
		must(o.Fallback >= v1.Fallback_FALLBACK_DELETE, "there is no fallback")
		must(tr.timedOut(), "eviction has not timed out")
		must(tr.confirmed >= v1.Fallback_FALLBACK_DELETE, "the backend has not confirmed")
		must(pod.Namespace != "protected", "the policy protects it")
	default:
	}
	if step.Op == plan.Delete {
		must(tr.refused[pod.UID] || waits || o.SkipEviction, "no eviction was refused since the timeout")
	}
	if step.Op == plan.Force {
		must(o.Fallback == v1.Fallback_FALLBACK_FORCE_DELETE && tr.confirmed == o.Fallback, "zero grace was not asked for and confirmed")
		must(pod.Terminating() || tr.deleted[pod.UID], "it has not been asked to stop")
	}
}

func (tr *trial) judgeResult(p plan.Plan, status *v1.Status) {
	for _, pod := range status.GetPods() {
		short, stopped := tr.shortOfTime[types.UID(pod.GetUid())]
		told := slices.Contains([]v1.Outcome{v1.Outcome_OUTCOME_EVICTED, v1.Outcome_OUTCOME_LOST, v1.Outcome_OUTCOME_DELETED}, pod.GetOutcome())
		if tr.drain.HasDeadline() && stopped && told && short && !pod.GetCutShort() {
			tr.t.Fatalf("%v had less than its grace period, and the result does not say so", pod)
		}
	}
	if p.Phase == plan.Failed {
		if status.GetCounts().GetRemaining() > 0 && tr.now.Before(tr.options.Deadline) {
			tr.t.Fatalf("gave up %s before the deadline", tr.options.Deadline.Sub(tr.now))
		}
		if status.GetSafeToPowerOff() || status.GetReason() == v1.Reason_REASON_UNSPECIFIED {
			tr.t.Fatalf("failed as %v", status)
		}
		return
	}
	counts := status.GetCounts()
	switch {
	case status.GetSafeToPowerOff() == slices.ContainsFunc(tr.pods, isWorkload):
		tr.t.Fatalf("safe to power off is %t with pods %v", status.GetSafeToPowerOff(), tr.pods)
	case counts.GetRemaining() != 0 || int(counts.GetLeft()) != len(tr.pods):
		tr.t.Fatalf("drained with %v, and pods %v", counts, tr.pods)
	case int(counts.GetEvicted()+counts.GetDeleted()+counts.GetForceDeleted()+counts.GetVanished()+counts.GetLeft()) > tr.made:
		tr.t.Fatalf("%v counts one of %d pods twice", counts, tr.made)
	case tr.options.VolumeTimeout > 0 && len(tr.volumes) > 0:
		tr.t.Fatal("drained with a volume attached")
	case tr.now.Before(epoch.Add(max(tr.options.LoadBalancerHold, plan.Settle))):
		tr.t.Fatalf("drained after only %s", tr.now.Sub(epoch))
	}
}

func TestEveryForecastEndsAndAccountsForEveryPod(t *testing.T) {
	check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.seenPDBs = w.pdbs
		drain := plan.New(w.options, epoch, epoch, nil)
		drain.Unreachable = w.unreachable

		forecast := plan.NewForecast(drain, "node", w.pods)
		err := plan.Simulate(stillWorld{t, w}, forecast)

		status := report.Forecast(forecast)
		if err != nil || status.GetSafeToPowerOff() || len(status.GetPods()) != len(w.pods) {
			t.Fatalf("for %d pods: %v, %v", len(w.pods), status, err)
		}
	})
}

// stillWorld is a plan.World in which no replacement ever comes.
type stillWorld struct {
	t *rapid.T
	*world
}

func (w stillWorld) Ask(step plan.Step) (plan.Answer, error) {
	return plan.Answer{Detached: step.Op == plan.Replace && chance(w.t, "detached", 2)}, nil
}

func (w stillWorld) PDBs(pod *model.Pod) []*model.PDB            { return model.Covering(w.pdbs, pod) }
func (stillWorld) Stop(*model.Pod)                               {}
func (stillWorld) Remove(*model.Pod)                             {}
func (stillWorld) Settle(time.Time) ([]plan.Change, bool, error) { return nil, false, nil }
func (stillWorld) Attached(*plan.Forecast) []string              { return nil }
func (stillWorld) End(*plan.Forecast)                            {}
func (stillWorld) Shuffle([]*plan.Forecast)                      {}
