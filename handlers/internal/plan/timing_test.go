package plan_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// sent is a step, and how long after the drain's start it came.
type sent struct {
	op plan.Op
	at time.Duration
}

// play drains one pod that never stops and whose evictions all get the same answer, from a given time on.
func play(t *testing.T, d *v1.DrainNode, narrow func(*plan.Options), from time.Duration, eviction model.AnswerKind) (steps []sent) {
	t.Helper()
	options, err := plan.NewOptions(d, epoch)
	if err != nil {
		t.Fatal(err)
	}
	if narrow != nil {
		narrow(&options)
	}
	var pdbs []model.PDB
	if eviction == model.PDBRefused {
		pdbs = []model.PDB{{Name: "b", Selector: labels.Everything(), Healthy: 1, Desired: 1, Expected: 1}}
	}
	now := epoch.Add(from)
	drain := plan.New(options, epoch, now, nil)
	drain.Observe([]*model.Pod{{Name: "p", UID: "p", Ready: true, Grace: 45 * time.Second}}, now)
	for len(steps) < 1000 {
		p := drain.Next(func(string) []model.PDB { return pdbs }, now)
		drain.Adopt(p, now)
		switch {
		case p.Phase == plan.Failed:
			return steps
		case p.Phase == plan.NeedsConfirmation:
			drain.Allow(p.ToConfirm)
		case len(p.Steps) == 0:
			now = p.Wake
		default:
			step, answer := p.Steps[0], plan.Answer{Kind: model.Granted}
			if step.Op == plan.Evict {
				answer.Kind = eviction
			}
			steps = append(steps, sent{step.Op, now.Sub(epoch)})
			drain.Sent(step, now)
			drain.Answered(step, answer, now)
		}
	}
	t.Fatal("the drain does not end")
	return nil
}

func first(steps []sent, op plan.Op) time.Duration {
	for _, step := range steps {
		if step.op == op {
			return step.at
		}
	}
	return -1
}

func TestABlockedPodIsRetriedSlowlyUntilTheTimeout(t *testing.T) {
	for _, answer := range []model.AnswerKind{model.PDBRefused, model.WebhookRefused, model.WebhookDown} {
		steps := play(t, nil, nil, 0, answer)
		if steps[0].at != 0 || steps[len(steps)-1].at < 9*time.Minute {
			t.Errorf("answer %d: want tries from the start to the end, got %v", answer, steps)
		}
		for i := range steps[4:] {
			if steps[i+4].at-steps[i].at < time.Minute {
				t.Errorf("answer %d: five tries within a minute: %v", answer, steps[i:i+5])
			}
		}
	}
}

func TestWhenEachStepOfTheFallbackComes(t *testing.T) {
	const s, m = time.Second, time.Minute
	for name, c := range map[string]struct {
		timeout, deleteTimeout, resumedAt, minimum time.Duration
		wantDelete, wantForce                      time.Duration
	}{
		"grace plus 30 s comes first":                          {m, 5 * m, 0, 0, m, m + 75*s},
		"delete_timeout comes first":                           {m, 10 * s, 0, 0, m, m + 10*s},
		"resumed in time, the clock is the same":               {m, s, 20 * s, 0, m, m + s},
		"resumed just in time, it gets 30 s too":               {m, s, 59 * s, 0, 89 * s, 90 * s},
		"resumed late, it gets 30 s more":                      {m, s, 10 * m, 0, 10*m + 30*s, 10*m + 31*s},
		"resumed late, it gets a shorter timeout":              {5 * s, s, 10 * m, 0, 10*m + 5*s, 10*m + 6*s},
		"no attempt evicts for less than the policy's minimum": {5 * m, s, 5*m - s, 5 * m, 10*m - s, 10 * m},
	} {
		steps := play(t, &v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}, func(o *plan.Options) {
			o.EvictionTimeout, o.DeleteTimeout, o.MinEviction = c.timeout, c.deleteTimeout, c.minimum
		}, c.resumedAt, model.PDBRefused)

		if first(steps, plan.Delete) != c.wantDelete || first(steps, plan.Force) != c.wantForce {
			t.Errorf("%s: want %s and %s, got %v", name, c.wantDelete, c.wantForce, steps)
		}
	}
}

func TestAnOutageAtTheTimeoutEndsTheDrainAfterAFewTries(t *testing.T) {
	for _, outage := range []model.AnswerKind{model.Unavailable, model.WebhookDown} {
		steps := play(t, &v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}, nil, 0, outage)

		if last := steps[len(steps)-1]; last.at < 10*time.Minute || last.at > 10*time.Minute+5*time.Second || first(steps, plan.Delete) >= 0 {
			t.Errorf("answer %d: got %v", outage, steps)
		}
	}
}

func TestErrorsInOneStepOfTheFallbackDoNotCountAgainstTheNext(t *testing.T) {
	options, err := plan.NewOptions(&v1.DrainNode{SkipEviction: true, Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}, time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	drain, now := plan.New(options, epoch, epoch, nil), epoch
	drain.Observe([]*model.Pod{{Name: "p", UID: "p"}}, now)
	drain.Allow(options.Fallback)

	for _, op := range []plan.Op{plan.Delete, plan.Force} {
		for _, answer := range []model.AnswerKind{model.Unavailable, model.Unavailable, model.Granted} {
			now = now.Add(time.Minute)
			p := drain.Next(func(string) []model.PDB { return nil }, now)
			if len(p.Steps) != 1 || p.Steps[0].Op != op {
				t.Fatalf("want step %d, got %v", op, report.Status(drain, p, epoch))
			}
			drain.Sent(p.Steps[0], now)
			drain.Answered(p.Steps[0], plan.Answer{Kind: answer}, now)
		}
	}
}

func TestAHandOverGivesBackOnlyTheTimeThatWentUnused(t *testing.T) {
	options := plan.Options{EvictionTimeout: time.Minute}
	const s = time.Second
	for _, c := range []struct{ stopped, resumed, want time.Duration }{
		{stopped: 10 * s, resumed: 20 * s, want: 60 * s},
		{stopped: 57 * s, resumed: 59 * s, want: 62 * s},
		{stopped: 10 * s, resumed: 59 * s, want: 89 * s},
		{stopped: 59 * s, resumed: 61 * s, want: 91 * s},
		{stopped: 70 * s, resumed: 59 * s, want: 60 * s}, // The last agent's clock was ahead.
	} {
		last := &v1.Status{StopTime: timestamppb.New(epoch.Add(c.stopped))}
		if got := plan.New(options, epoch, epoch.Add(c.resumed), last).TimesOutAt().Sub(epoch); got != c.want {
			t.Errorf("stopped at %s and resumed at %s: it times out at %s, want %s", c.stopped, c.resumed, got, c.want)
		}
	}
}

func TestHowLongAVolumeIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		drain       *v1.DrainNode
		unreachable bool
		want        time.Duration
	}{
		"by default": {nil, false, 2 * time.Minute},
		"on an unreachable node, longer than Kubernetes takes": {nil, true, 8 * time.Minute},
		"as long as asked, even there":                         {&v1.DrainNode{VolumeTimeout: durationpb.New(time.Minute)}, true, time.Minute},
	} {
		options, err := plan.NewOptions(c.drain, time.Time{})
		if err != nil {
			t.Fatal(err)
		}
		drain, now := plan.New(options, epoch, epoch, nil), epoch
		drain.Unreachable = c.unreachable
		drain.Observe(nil, now)
		drain.ObserveVolumes([]string{"data"})
		for p := drain.Next(nil, now); p.Phase != plan.Failed; p = drain.Next(nil, now) {
			drain.Adopt(p, now)
			now = p.Wake
		}
		if got := now.Sub(epoch); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
