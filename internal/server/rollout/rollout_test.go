package rollout_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/rollout"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	running   = v1.RolloutState_ROLLOUT_STATE_RUNNING
	paused    = v1.RolloutState_ROLLOUT_STATE_PAUSED
	succeeded = v1.RolloutState_ROLLOUT_STATE_SUCCEEDED
	failed    = v1.RolloutState_ROLLOUT_STATE_FAILED
	aborted   = v1.RolloutState_ROLLOUT_STATE_ABORTED
)

var noCanary = new(int32(0))

func (w *world) want(state v1.RolloutState, message string) {
	w.t.Helper()
	if w.r.GetState() != state || !strings.Contains(w.r.GetMessage(), message) {
		w.t.Fatalf("want %s with %q; got %v", state, message, w.r)
	}
}

// wantStory compares what has happened since it was last called.
func (w *world) wantStory(want string) {
	w.t.Helper()
	if got := strings.Join(w.story, ", "); got != want {
		w.t.Fatalf("got  %s\nwant %s", got, want)
	}
	w.story = nil
}

func (w *world) wantWarning(node, part string) {
	w.t.Helper()
	if !slices.ContainsFunc(w.node(node).GetWarnings(), func(warning string) bool { return strings.Contains(warning, part) }) {
		w.t.Fatalf("want a warning with %q: %v", part, w.node(node))
	}
}

func (w *world) resume(skipFailed bool) {
	w.t.Helper()
	var err error
	if w.r, err = rollout.Resume(w.r, skipFailed, "test", w.now); err != nil {
		w.t.Fatalf("%v", err)
	}
}

func drainOf(node string) func(*v1.Action) bool {
	return func(a *v1.Action) bool { return a.GetSpec().GetDrainNode() != nil && a.GetSpec().GetNodeName() == node }
}

func hangs(*v1.Task) bool { return false }

func TestEachModesSteps(t *testing.T) {
	for name, c := range map[string]struct {
		spec *v1.RolloutSpec
		want string
	}{
		"surge":    {&v1.RolloutSpec{Mode: replace, MaxSurge: "1", MaxUnavailable: "0"}, "add a0, drain a0, remove a0, delete a0"},
		"no surge": {&v1.RolloutSpec{Mode: replace}, "drain a0, remove a0, delete a0, add a0, wait a0"},
		"managed":  {&v1.RolloutSpec{Mode: replace, Managed: true}, "drain a0, delete a0, wait a0"},
		"reboot":   {&v1.RolloutSpec{Mode: reboot}, "drain a0, reboot a0, uncordon a0, wait a0"},
		"soak":     {&v1.RolloutSpec{Mode: reboot, Soak: durationpb.New(time.Hour)}, "drain a0, reboot a0, uncordon a0, wait a0, wait a0"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.spec, "x")
			w.runToEnd(habits{})
			w.wantStory(c.want)
			if w.want(succeeded, ""); w.now.Sub(epoch) != c.spec.GetSoak().AsDuration() {
				t.Errorf("it took %s", w.now.Sub(epoch))
			}
		})
	}
}

func TestTheCanaryGoesAloneAndTheWindowThenSlidesOverZones(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot, MaxUnavailable: "2"}, "xxxyyy")
	w.run(habits{hook: hangs})
	w.wantStory("drain a0")

	w.run(habits{stalls: drainOf("a3")})

	// Zone y's first node is stuck, and zone x's go by it. Only then does a second of zone y start.
	w.story = slices.DeleteFunc(w.story, func(event string) bool { return !strings.HasPrefix(event, "reboot") })
	w.wantStory("reboot a0, reboot a1, reboot a2, reboot a4, reboot a5")
}

func TestNodesThatAreOutGoFirstAndCountAgainstTheLimit(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot, Canary: noCanary}, "xx", func(w *world) { w.machine("a1").cordonedBy = "kubectl" })

	w.runToEnd(habits{})

	w.wantStory("drain a1, reboot a1, wait a1")
	w.wantWarning("a1", "stays cordoned")
	w.want(running, "max_unavailable is 1 and these nodes are cordoned, not Ready or failed: a1")
	w.machine("a1").cordonedBy = ""
	w.runToEnd(habits{})
	w.want(succeeded, "")
}

func TestAnotherActionsCordonIsKept(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "x")
	w.run(habits{noBoots: true})
	w.machine("a0").lastAction = "someone else's drain"

	w.runToEnd(habits{})

	w.wantStory("drain a0, reboot a0, wait a0")
	w.wantWarning("a0", "someone else")
}

func TestAFailurePausesAndAResumeTriesAgainOrSkips(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot, Clusters: []string{"a", "b"}}, "xx")
	w.runToEnd(habits{fails: drainOf("a0")})
	w.want(paused, "node a0 failed: its drain (action id2) ended as failed: it is stuck")
	w.resume(false)
	w.runToEnd(habits{fails: drainOf("a0")})
	w.want(paused, "a0")
	w.wantStory("")

	w.resume(true)
	w.runToEnd(habits{})

	w.want(failed, "failed on a0")
	w.wantStory("uncordon a0, drain a1, reboot a1, uncordon a1, wait a1")
	if slices.ContainsFunc(w.machines, func(m *machine) bool { return m.tainted || !m.serves() }) {
		t.Errorf("a taint or a cordon is left")
	}
}

func TestACanaryThatFailsPausesWhateverTheLimit(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, MaxSurge: "3", MaxFailures: 10}, "xxx")
	w.runToEnd(habits{noBoots: true})
	w.want(paused, "before the canary was done: no new node")
	w.wantStory("add a0")
}

func TestATaskThatIsNotServedHangsOrFailsIsNamedAndNeverSkipped(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot, TaskTimeout: durationpb.New(lease / 2)}, "x")
	w.runToEnd(habits{unserved: true})
	w.want(running, "no runner has taken the reboot task of node a0")

	w.now = w.now.Add(time.Hour)
	w.run(habits{hook: hangs})
	w.wantStory("drain a0, drain a0")
	w.runToEnd(habits{hook: hangs})
	w.want(paused, "its reboot task was still running after 15s")
	first := w.tasks[0]
	if _, err := rollout.RenewTask(w.r, first.GetId(), first.GetAttempt(), lease, w.now); err == nil {
		t.Error("a task that was given up on keeps its lease")
	}
	w.drop(first)

	w.resume(false)
	if w.run(habits{hook: hangs}); len(w.tasks) > 0 {
		t.Error("the task was delivered again while its first runner might still be at it")
	}
	w.runToEnd(habits{hook: func(task *v1.Task) bool {
		if task.GetId() != first.GetId() || task.GetAttempt() != 2 {
			t.Errorf("want the same id again: %v", task)
		}
		w.finish(task, "exit status 3")
		return true
	}})
	w.want(paused, "its reboot task failed: exit status 3")
	w.wantStory("drain a0")
}

func TestANodeThatIsUncordonedBeforeItsTaskFails(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace}, "x")
	w.run(habits{unserved: true})
	w.machine("a0").cordonedBy, w.machine("a0").hasPods = "", true

	w.runToEnd(habits{})

	w.want(paused, "someone uncordoned it")
	w.wantStory("drain a0")
}

func TestANodeThatVanishesIsReported(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace}, "xx")
	w.run(habits{hook: hangs})
	w.machine("a1").deleted = true

	w.runToEnd(habits{})

	w.want(succeeded, "")
	w.wantStory("drain a0, remove a0, delete a0, add a0, wait a0")
	if w.wantWarning("a1", "its machine was left alone"); w.r.GetCounts().GetVanished() != 1 {
		t.Errorf("counts: %v", w.r.GetCounts())
	}
}

func TestANodeThatJoinedEarlierIsNeitherRolledNorTakenForAReplacement(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, MaxSurge: "1", MaxUnavailable: "0"}, "x")
	w.join("a", "x").down = false

	w.run(habits{noBoots: true})

	w.wantStory("add a0")
	w.runToEnd(habits{})
	if w.want(succeeded, ""); w.node("a0").GetReplacementName() != "new2" || !w.machine("new1").serves() {
		t.Errorf("%v", w.r)
	}
}

func TestDrainsStartOnlyInTheWindow(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot, Window: "sat 22:00-04:00 UTC"}, "x")
	w.run(habits{})
	w.want(running, "the window opens on Sat 2026-01-10 22:00 UTC")

	// The drain waits for the policy until the window has closed.
	w.now = w.wake
	w.run(habits{stalls: drainOf("a0")})
	w.now = w.wake
	w.run(habits{stalls: drainOf("a0")})
	w.run(habits{})

	w.wantStory("")
	w.want(running, "Sat 2026-01-17")
	w.runToEnd(habits{})
	w.want(succeeded, "")
}

func TestAPauseLetsADrainedNodeFinish(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "xx")
	w.run(habits{hook: hangs})
	w.r, _ = rollout.Pause(w.r, "ops", w.now)

	w.runToEnd(habits{})

	w.want(paused, "paused by ops")
	w.wantStory("drain a0, reboot a0, uncordon a0, wait a0")
}

func TestAnAbortLetsARunningTaskEndAndRestoresTheRest(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, MaxUnavailable: "2", Canary: noCanary}, "xxx")
	w.run(habits{unserved: true})
	w.r, w.tasks = rollout.ClaimTasks(w.r, "", 1, lease, w.now)
	w.r = rollout.Abort(w.r, "ops", w.now)

	w.run(habits{hook: hangs})
	w.wantStory("drain a0, drain a1, uncordon a1")
	w.runToEnd(habits{})

	w.want(aborted, "aborted by ops")
	w.wantStory("remove a0, delete a0")
	w.wantWarning("a0", "no new node")
	if w.machine("a1").tainted || w.machine("a2").tainted {
		t.Error("a taint is left")
	}
}

func TestAnAbortKeepsTheCordonOfANodeWhoseRunnerFellSilent(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "x")
	w.run(habits{hook: hangs})
	w.r = rollout.Abort(w.r, "ops", w.now)

	w.runToEnd(habits{hook: hangs})

	w.want(aborted, "")
	w.wantStory("drain a0")
	w.wantWarning("a0", "may still take effect")
}

func TestANodeThatDoesNotLastItsSoakFails(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, Soak: durationpb.New(time.Hour)}, "xx")
	w.run(habits{})
	w.machine("new2").off = true

	w.runToEnd(habits{})

	w.want(paused, "node new2 did not stay Ready")
}

func TestASecondDrainDoesNotHideTheWorkloadsOfTheFirst(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, MaxSurge: "1", MaxUnavailable: "0"}, "x")
	w.runToEnd(habits{fails: drainOf("a0")})
	w.machine("a0").hasPods = false // They had moved, and were not Ready in time.

	w.resume(false)
	w.runToEnd(habits{})

	w.wantStory("add a0, drain a0, wait a0, remove a0, delete a0")
}

func TestAnUncordonStopsATaskThatIsRunning(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "x")
	w.run(habits{hook: hangs})
	w.machine("a0").cordonedBy = ""

	w.runToEnd(habits{hook: hangs})

	w.want(paused, "its reboot task was stopped, because someone uncordoned")
}

func TestARebootThatWasRunTwiceKeepsItsCordonForAWhile(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "x")
	w.run(habits{hook: hangs})
	w.perform(w.tasks[0])
	w.tasks, w.now = nil, w.now.Add(lease)
	w.run(habits{hook: hangs, noBoots: true})
	w.run(habits{hook: hangs})

	w.run(habits{})

	w.wantStory("drain a0, reboot a0, drain a0")
	w.runToEnd(habits{})
	w.wantStory("uncordon a0, wait a0")
}

func TestARemoveThatFailedIsNotDoneOnceItsNodeIsGone(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace}, "x")
	w.run(habits{hook: hangs})
	w.finish(w.tasks[0], "exit status 1")
	w.run(habits{})
	w.machine("a0").deleted = true

	w.resume(false)
	w.runToEnd(habits{})

	w.want(paused, "cannot be tried again")
}

func TestAKubeletThatRegistersAgainIsNoReplacement(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, Managed: true}, "x")
	w.run(habits{noBoots: true})
	again := w.join("a", "x")
	again.name, again.down = "a0", false

	w.runToEnd(habits{noBoots: true})

	w.want(paused, "no new node")
}

func TestASurgeDrainNeedsItsReplacementInService(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, MaxSurge: "1", MaxUnavailable: "0"}, "x")
	w.run(habits{noBoots: true})
	w.r, _ = rollout.Pause(w.r, "ops", w.now)
	w.run(habits{})
	w.machine("new1").off = true

	w.resume(false)
	w.runToEnd(habits{})
	w.want(running, "its replacement new1 is cordoned or not Ready")
	w.machine("new1").deleted = true
	w.runToEnd(habits{})

	w.want(paused, "no new node")
	w.wantStory("add a0")
}

func TestTheWorkloadsOfANodeThatVanishesAreStillWaitedFor(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "x")
	w.run(habits{unserved: true})
	w.machine("a0").deleted = true

	w.runToEnd(habits{unserved: true})

	w.wantStory("drain a0, wait a0")
}

func TestACordonThatCameJustBeforeTheDrainIsKept(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, "x")
	w.run(habits{stalls: drainOf("a0")})
	w.machine("a0").cordonedBy = "someone else's drain"

	w.runToEnd(habits{})

	w.wantStory("drain a0, reboot a0, wait a0")
}

func TestASkippedNodeGivesUpItsPlace(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: replace, MaxSurge: "1", MaxUnavailable: "0"}, "xx")
	w.runToEnd(habits{fails: drainOf("a0")})

	w.resume(true)
	w.runToEnd(habits{})

	w.want(failed, "a0")
	w.wantStory("add a0, uncordon a0, add a1, drain a1, remove a1, delete a1")
}

func TestAnAbortRemovesTaintsAFewAtATimeAndSaysWhatItWaitsFor(t *testing.T) {
	w := newWorld(t, &v1.RolloutSpec{Mode: reboot}, strings.Repeat("x", 120))
	w.run(habits{unserved: true})

	r, _ := rollout.Next(rollout.Abort(w.r, "ops", w.now), rollout.Observed{Now: w.now, Problem: "no agent"})

	if w.r = r; r.GetCounts().GetInFlight() > 51 {
		t.Errorf("%v", r.GetCounts())
	}
	w.want(v1.RolloutState_ROLLOUT_STATE_STOPPING, "aborted by ops; waiting, because the cluster's nodes cannot be read: no agent")
	if w.runToEnd(habits{}); w.r.GetState() != aborted || w.r.GetMessage() != "aborted by ops" {
		t.Errorf("%s: %s", w.r.GetState(), w.r.GetMessage())
	}
}

func TestABadSpecIsRefusedByItsField(t *testing.T) {
	for field, edit := range map[string]func(*v1.RolloutSpec){
		"clusters":           func(s *v1.RolloutSpec) { s.Clusters = []string{"a", "a"} },
		"node_selector":      func(s *v1.RolloutSpec) { s.NodeSelector = "a in (" },
		"mode":               func(s *v1.RolloutSpec) { s.Mode = 7 },
		"managed":            func(s *v1.RolloutSpec) { s.Mode, s.Managed = reboot, true },
		"max_surge":          func(s *v1.RolloutSpec) { s.Mode, s.MaxSurge = reboot, "1" },
		"max_unavailable":    func(s *v1.RolloutSpec) { s.MaxUnavailable = "0%" },
		"canary":             func(s *v1.RolloutSpec) { s.Canary = new(int32(-1)) },
		"max_failures":       func(s *v1.RolloutSpec) { s.MaxFailures = -1 },
		"soak":               func(s *v1.RolloutSpec) { s.Soak = durationpb.New(-time.Second) },
		"window":             func(s *v1.RolloutSpec) { s.Window = "someday" },
		"task_timeout":       func(s *v1.RolloutSpec) { s.TaskTimeout = durationpb.New(0) },
		"drain.deadline":     func(s *v1.RolloutSpec) { s.Drain = &v1.DrainNode{Deadline: durationpb.New(time.Minute)} },
		"drain.pod_selector": func(s *v1.RolloutSpec) { s.Drain = &v1.DrainNode{PodSelector: "a=b"} },
	} {
		s := &v1.RolloutSpec{Clusters: []string{"a"}, NodeSelector: "pool=blue", Mode: replace}
		edit(s)
		if err := rollout.Validate(s); err == nil || !strings.HasPrefix(err.Error(), field+": ") {
			t.Errorf("want an error about %s; got %v", field, err)
		}
	}
}
