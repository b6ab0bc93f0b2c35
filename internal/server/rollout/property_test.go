package rollout_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/server/rollout"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 7).Draw(t, label) == 7 }

// trial lets a world's parts move, fail and crash in a random order.
type trial struct {
	*world
	t        *rapid.T
	settings rollout.Settings
	// meddled is set once someone other than the rollout has taken a node out of service.
	meddled bool
	// expiry is when each task's runner gives up on it.
	expiry map[*v1.Task]time.Time
}

func newTrial(t *rapid.T) *trial {
	s := &v1.RolloutSpec{
		Clusters: []string{"a", "b"}[:rapid.IntRange(1, 2).Draw(t, "clusters")], Mode: replace,
		MaxUnavailable: oneOf(t, "max unavailable", "1", "2", "50%"), Canary: new(oneOf[int32](t, "canary", 0, 1, 2)),
		MaxFailures: oneOf[int32](t, "max failures", 1, 3), Soak: oneOf(t, "soak", nil, durationpb.New(time.Minute)),
		NodeTimeout: durationpb.New(2 * time.Minute), TaskTimeout: durationpb.New(time.Minute),
	}
	switch oneOf(t, "mode", "surge", "reboot", "replace", "both", "managed") {
	case "surge":
		s.MaxSurge, s.MaxUnavailable = oneOf(t, "max surge", "1", "3"), "0"
	case "both":
		s.MaxSurge = "1"
	case "reboot":
		s.Mode = reboot
	case "managed":
		s.Managed = true
	}
	zones := oneOf(t, "zones", "xyzxy", "xx", "x")
	tr := &trial{world: newWorld(t, s, zones), t: t, expiry: map[*v1.Task]time.Time{}}
	tr.settings, _ = rollout.SettingsOf(s, len(zones))
	return tr
}

func TestEveryRolloutKeepsItsPromises(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	reached := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		tr := newTrial(t)
		for range oneOf(t, "steps", 300, 100, 30) {
			tr.step()
			tr.judgeLimits()
		}
		tr.calmDown(rarely(t, "abort"))
		tr.judgeEnd()
		reached[tr.r.GetState().String()]++
		for _, n := range tr.r.GetNodes() {
			reached[n.GetStage().String()]++
		}
		for task := range tr.expiry {
			reached[fmt.Sprint(task.GetKind(), " ", task.GetAttempt())]++
		}
	})
	for _, outcome := range []string{
		"ROLLOUT_STATE_SUCCEEDED", "ROLLOUT_STATE_ABORTED", "ROLLOUT_STAGE_VANISHED", "TASK_KIND_REMOVE 2", "TASK_KIND_REBOOT 2", "TASK_KIND_ADD 2",
	} {
		if reached[outcome] == 0 && !t.Failed() {
			t.Errorf("no rollout got to %s, so nothing was shown about it: %v", outcome, reached)
		}
	}
}

func (tr *trial) step() {
	switch t := tr.t; oneOf(t, "what", "drive", "drive", "drive", "agent", "agent", "agent", "runner", "runner", "boot", "look", "time", "trouble") {
	case "drive":
		if rapid.Bool().Draw(t, "looks first") {
			tr.look()
		}
		was := tr.r
		tr.plan()
		if tr.judgePause(was); !rarely(t, "dies before creating") {
			tr.create()
		}
	case "agent":
		for _, request := range slices.Clone(tr.unfinished) {
			tr.work(request, rarely(t, "fails") && rapid.Bool().Draw(t, "really"))
		}
	case "runner":
		tr.serve()
	case "boot":
		tr.boot()
	case "look":
		tr.look()
	case "time":
		tr.look() // The view lags by moments, not by seconds.
		tr.now = tr.now.Add(oneOf(t, "delay", time.Second, 20*time.Second, 40*time.Second))
	case "trouble":
		tr.trouble()
	}
}

// judgePause looks at one step of the rollout, from was.
func (tr *trial) judgePause(was *v1.Rollout) {
	for i, n := range tr.r.GetNodes() {
		newDrain := n.GetStage() == v1.RolloutStage_ROLLOUT_STAGE_DRAINING && n.GetActionCount() > was.GetNodes()[i].GetActionCount()
		if tr.pausedBy != "" && (newDrain || n.GetTask().GetOffered() && n.GetFailure() == "") {
			tr.t.Fatalf("during a pause: %v", n)
		}
	}
}

func (tr *trial) serve() {
	for _, task := range slices.Clone(tr.tasks) {
		switch what := oneOf(tr.t, "task", "done", "done", "done", "renew", "dies", "dies after", "fails"); {
		case !tr.now.Before(tr.expiry[task]), what == "dies":
			tr.drop(task)
		case what == "renew":
			var err error
			if tr.r, err = rollout.RenewTask(tr.r, task.GetId(), task.GetAttempt(), lease, tr.now); err != nil {
				tr.drop(task)
			}
			tr.expiry[task] = tr.now.Add(lease)
		case what == "fails":
			tr.finish(task, "exit status 1")
		default:
			if tr.judgeTask(task); what == "done" {
				tr.finish(task, "")
			}
			tr.drop(task)
		}
	}
	held := len(tr.tasks)
	tr.claim()
	for _, task := range tr.tasks[held:] {
		tr.expiry[task] = tr.now.Add(lease)
	}
}

func (tr *trial) judgeTask(task *v1.Task) {
	m := tr.machine(task.GetNodeName())
	if !m.old || task.GetKind() != v1.TaskKind_TASK_KIND_ADD && !tr.performed[task.GetId()] && (m.hasPods || m.cordonedBy == "") {
		tr.t.Fatalf("%v reaches %+v", task, *m)
	}
	tr.perform(task)
}

func (tr *trial) trouble() {
	m := oneOf(tr.t, "machine", tr.machines...)
	switch oneOf(tr.t, "trouble", "resume", "resume", "resume", "restart", "restart", "pause", "abort", "stranger", "cordon", "vanish", "uncordon", "fleet") {
	case "fleet":
		tr.pausedBy = oneOf(tr.t, "paused by", "dana", "")
	case "resume":
		tr.r, _ = rollout.Resume(tr.r, false, "test", tr.now)
	case "restart":
		tr.view, tr.r = nil, proto.CloneOf(tr.r)
	case "pause":
		tr.r, _ = rollout.Pause(tr.r, "tester", tr.now)
	case "abort":
		if rarely(tr.t, "really") {
			tr.r = rollout.Abort(tr.r, "tester", tr.now)
		}
	case "stranger":
		tr.join(m.cluster, m.zone).addedFors = -1
	case "cordon":
		if m.cordonedBy == "" {
			m.cordonedBy, tr.meddled = "kubectl", true
		}
	case "vanish":
		m.deleted, tr.meddled = true, true
	case "uncordon":
		// Nothing can take back a task that is running, or a result that is a moment old.
		if m.old && tr.node(m.name).GetTask().GetOffered() && tr.node(m.name).GetTask().GetAttempts() == 0 {
			m.cordonedBy, m.lastAction, m.hasPods = "", "", true
			tr.now = tr.now.Add(rollout.Fresh + time.Second)
		}
	}
}

// judgeLimits counts the machines, and does not rely on what the rollout says of them.
func (tr *trial) judgeLimits() {
	for i, cluster := range tr.r.GetSpec().GetClusters() {
		var size, serving, own, touched, finished int
		for _, m := range tr.machines {
			if m.cluster != cluster {
				continue
			}
			size, serving = size+count(m.old), serving+count(m.serves())
			own += count(m.old && !m.off && !m.deleted) + max(m.addedFors, 0)
			touched += count(m.old && (m.addedFors+m.removals+m.reboots > 0 || m.lastAction != ""))
			finished += count(m.old && tr.node(m.name).GetStage() == v1.RolloutStage_ROLLOUT_STAGE_DONE)
			if m.removals > 1 || m.reboots > 1 || m.addedFors > 1 || !m.old && (m.tainted || m.lastAction != "") {
				tr.t.Fatalf("%+v was done twice, or is not the rollout's", *m)
			}
		}
		switch {
		case i > slices.Index(tr.r.GetSpec().GetClusters(), tr.r.GetCluster()) && touched > 0:
			tr.t.Fatalf("cluster %s was touched before its turn", cluster)
		case tr.meddled:
		case serving < size-tr.settings.MaxUnavailable:
			tr.t.Fatalf("only %d of %d nodes serve: %v", serving, size, tr.r)
		case own > size+tr.settings.MaxSurge:
			tr.t.Fatalf("%d machines for %d nodes: %v", own, size, tr.r)
		case finished < tr.settings.Canary && touched > tr.settings.Canary+int(tr.r.GetCounts().GetFailed()) && tr.r.GetSpec().GetMaxFailures() == 1 && len(tr.expiry) == 0:
			tr.t.Fatalf("%d nodes were touched before the canary was done: %v", touched, tr.r)
		}
	}
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// calmDown has an operator mend what others broke, and resume until the rollout has ended.
func (tr *trial) calmDown(abort bool) {
	tr.pausedBy = ""
	if abort {
		tr.r = rollout.Abort(tr.r, "tester", tr.now)
	}
	hook := func(task *v1.Task) bool {
		if expiry, known := tr.expiry[task]; !known || tr.now.Before(expiry) {
			tr.judgeTask(task)
			tr.finish(task, "")
		}
		tr.drop(task)
		return true
	}
	for round := 0; !rollout.Final(tr.r.GetState()); round++ {
		for _, m := range tr.machines {
			if m.cordonedBy == "kubectl" && (!m.old || tr.node(m.name).GetTask() == nil && len(tr.unfinished) == 0 && tr.node(m.name).GetStage() != v1.RolloutStage_ROLLOUT_STAGE_DRAINING) {
				m.cordonedBy, m.lastAction = "", ""
			}
		}
		if tr.r, _ = rollout.Resume(tr.r, false, "test", tr.now); round == 12 && tr.meddled {
			tr.r = rollout.Abort(tr.r, "tester", tr.now) // As when someone has removed a replacement that had yet to join.
		} else if round > 12 {
			tr.t.Fatalf("the rollout does not end: %v", tr.r)
		}
		tr.runToEnd(habits{hook: hook})
	}
}

func (tr *trial) judgeEnd() {
	succeeded := tr.r.GetState() == v1.RolloutState_ROLLOUT_STATE_SUCCEEDED
	for _, n := range tr.r.GetNodes() {
		m, warned := tr.machine(n.GetName()), len(n.GetWarnings()) > 0 || n.GetFailure() != ""
		left := !m.deleted && (m.tainted || m.cordonedBy != "" && m.cordonedBy != "kubectl")
		switch isDone := n.GetStage() == v1.RolloutStage_ROLLOUT_STAGE_DONE; {
		case left && (succeeded || !warned):
			tr.t.Fatalf("a taint or a cordon is left on %+v: %v", *m, n)
		case isDone && !m.deleted && m.reboots == 0, isDone && !warned && !tr.meddled && m.removals+m.reboots != 1:
			tr.t.Fatalf("%+v is called done: %v", *m, n)
		case succeeded && !isDone && !m.deleted:
			tr.t.Fatalf("it succeeded without %v", n)
		}
	}
	if len(tr.unfinished) > 0 {
		tr.t.Fatalf("it has ended, and left actions behind: %v", tr.unfinished)
	}
}
