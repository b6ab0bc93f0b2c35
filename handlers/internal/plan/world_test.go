package plan_test

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a hostile cluster. Requests, answers and the views of pods and PDBs are each delayed and
// reordered at random, and it answers by its own rules, not by the planner's.
type world struct {
	t           *rapid.T
	now         time.Time
	options     plan.Options
	unreachable bool

	pods    []*model.Pod
	pdbs    []model.PDB
	volumes []string
	// seenPods and seenPDBs are what the watches have delivered.
	seenPods []*model.Pod
	seenPDBs []model.PDB
	requests []*request
	made     int
	// shortOfTime says of each pod that the drain has stopped whether it had less than its grace period.
	shortOfTime map[types.UID]bool
}

// request is a step on its way. It takes effect at one moment, and is answered at a later one.
type request struct {
	step   plan.Step
	answer *plan.Answer
}

func chance(t *rapid.T, label string, oneIn int) bool {
	return rapid.IntRange(1, oneIn).Draw(t, label) == oneIn
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func newWorld(t *rapid.T) *world {
	w := &world{t: t, now: epoch, shortOfTime: map[types.UID]bool{}, unreachable: chance(t, "dead kubelet", 8)}
	w.options = plan.Options{
		EvictionTimeout: oneOf(t, "eviction timeout", time.Second, 20*time.Second, 3*time.Minute),
		Fallback:        oneOf(t, "fallback", v1.Fallback_FALLBACK_FORCE_DELETE, v1.Fallback_FALLBACK_DELETE, v1.Fallback_FALLBACK_NONE),
		DeleteTimeout:   oneOf(t, "delete timeout", time.Second, 5*time.Minute),
		MaxGrace:        oneOf(t, "max grace", 0, 5*time.Second),
		Filters: model.Filters{
			Selector:         oneOf(t, "selector", labels.Everything(), labels.Everything(), labels.SelectorFromSet(labels.Set{"app": "a"})),
			ProtectUnmanaged: chance(t, "protect unmanaged", 6),
		},
		ReplaceFirst:     chance(t, "replace first", 3),
		SettleTime:       oneOf(t, "settle time", time.Millisecond, 2*time.Second),
		ConnectionDrain:  oneOf(t, "connection drain", 0, 2*time.Second),
		VolumeTimeout:    oneOf(t, "volume timeout", 0, 10*time.Second),
		LoadBalancerHold: oneOf(t, "hold", 0, 30*time.Second),
		Agent:            types.NamespacedName{Namespace: "open", Name: "pod-3"},
		EvictOnly:        []string{"protected"},
	}
	if w.options.Fallback != v1.Fallback_FALLBACK_NONE && chance(t, "skip eviction", 6) {
		w.options.SkipEviction, w.options.EvictionTimeout, w.options.ReplaceFirst = true, 0, false
	}
	if chance(t, "deadline", 2) {
		w.options.Deadline = epoch.Add(oneOf(t, "notice", 2*time.Minute, 20*time.Second, -time.Minute))
		w.options.MeetsDeadline = !chance(t, "policy forbids", 6)
	}
	for range rapid.IntRange(0, 8).Draw(t, "pods") {
		w.addPod()
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "PDBs") {
		w.pdbs = append(w.pdbs, model.PDB{
			Namespace: oneOf(t, "namespace", "open", "open", "protected"), Name: fmt.Sprint("PDB-", i),
			Selector: labels.SelectorFromSet(labels.Set{"app": oneOf(t, "app", "a", "b")}), EvictsUnready: chance(t, "evicts unready", 3),
		})
		w.repdb(i)
	}
	if chance(t, "volume", 4) {
		w.volumes = []string{"data"}
	}
	return w
}

func (w *world) addPod() {
	t, name := w.t, fmt.Sprint("pod-", w.made)
	w.made++
	app := oneOf(t, "app", "a", "b", "c")
	pod := &model.Pod{
		Namespace: oneOf(t, "namespace", "open", "open", "open", "protected"), Name: name, UID: types.UID(name),
		Labels: labels.Set{"app": app, "pod-template-hash": "h"},
		Mirror: chance(t, "mirror", 12), Finished: chance(t, "finished", 12), Ready: !chance(t, "unready", 5),
		IgnoresCordon: chance(t, "ignores cordon", 6),
		Order:         oneOf(t, "order", 0, 0, 0, 1000),
		Grace:         oneOf(t, "grace", 30*time.Second, 5*time.Second, 0, time.Hour),
		OptOut: oneOf(t, "opt-out", model.OptOut{}, model.OptOut{}, model.OptOut{}, model.OptOut{}, model.OptOut{},
			model.OptOut{Key: "skip", Skip: true}, model.OptOut{Key: "wait"}, model.OptOut{Key: "until", Until: epoch.Add(10 * time.Second)}),
	}
	if kind := oneOf(t, "owner", "ReplicaSet", "ReplicaSet", "StatefulSet", "Job", "DaemonSet", ""); kind != "" {
		pod.Owner = model.Owner{Kind: kind, Name: app, UID: types.UID(kind + app)}
	}
	if chance(t, "finalizer", 10) {
		pod.Finalizers = []string{"example.com/hold"}
	}
	if chance(t, "terminating", 10) {
		pod.DueBy = w.now
	}
	pod.OwnGrace = pod.Grace
	w.pods = append(w.pods, pod)
}

func (w *world) repdb(i int) {
	b := &w.pdbs[i]
	b.Expected = rapid.IntRange(1, 3).Draw(w.t, "expected")
	b.Desired, b.Healthy = rapid.IntRange(0, b.Expected).Draw(w.t, "desired"), rapid.IntRange(0, b.Expected).Draw(w.t, "healthy")
	b.Allowed = max(b.Healthy-b.Desired, 0)
	b.Version += "."
}

func (w *world) find(uid types.UID) int {
	return slices.IndexFunc(w.pods, func(pod *model.Pod) bool { return pod.UID == uid })
}

// change replaces a pod with an edited copy, as a watch would deliver one.
func (w *world) change(i int, edit func(*model.Pod)) {
	edited := *w.pods[i]
	edit(&edited)
	edited.Version += "."
	w.pods[i] = &edited
}

// process is the API server.
func (w *world) process(step plan.Step) plan.Answer {
	i := w.find(step.Pod.UID)
	if i < 0 || chance(w.t, "outage", 10) {
		return plan.Answer{Kind: model.Unavailable}
	}
	answer := plan.Answer{Kind: model.Granted}
	switch step.Op {
	case plan.Evict:
		if answer.Kind = w.admit(w.pods[i]); answer.Kind == model.Granted {
			w.terminate(i, step, v1.Outcome_OUTCOME_EVICTED)
		}
	case plan.Delete:
		w.terminate(i, step, v1.Outcome_OUTCOME_DELETED)
	case plan.Force:
		if len(w.pods[i].Finalizers) == 0 {
			w.pods = slices.Delete(w.pods, i, i+1)
		}
	case plan.Replace:
		if answer.Detached = chance(w.t, "detached", 2); answer.Detached {
			w.change(i, func(pod *model.Pod) { pod.Detached = &record.Detached{} })
		}
	case plan.Disconnect:
		if answer.Kind = w.admit(w.pods[i]); answer.Kind == model.Granted && w.pods[i].Detached != nil {
			answer.Disconnected = true
			w.change(i, func(pod *model.Pod) { pod.Detached = &record.Detached{ServiceLabels: labels.Set{"tier": "web"}} })
		}
	case plan.Reconnect:
		w.change(i, func(pod *model.Pod) { pod.Detached = &record.Detached{} })
	case plan.Release:
		w.change(i, func(pod *model.Pod) { pod.Detached = nil })
	case plan.Locate, plan.Examine:
		answer.Obstacle = oneOf(w.t, "stranded", "", "no node")
	}
	if answer.Kind == model.Granted && chance(w.t, "answer lost", 15) {
		return plan.Answer{Kind: model.Unavailable}
	}
	return answer
}

func (w *world) admit(pod *model.Pod) model.AnswerKind {
	if chance(w.t, "admission", 5) {
		return oneOf(w.t, "objection", model.WebhookRefused, model.WebhookDown, model.NamespaceTerminating)
	}
	var matching []*model.PDB
	for i := range w.pdbs {
		if b := &w.pdbs[i]; b.Namespace == pod.Namespace && b.Selector.Matches(pod.Labels) {
			matching = append(matching, b)
		}
	}
	switch {
	case len(matching) == 0 || len(matching) == 1 && !pod.Ready && matching[0].EvictsUnready:
	case len(matching) > 1 || matching[0].Allowed == 0:
		return model.PDBRefused
	default:
		matching[0].Allowed--
		matching[0].Version += "-"
	}
	return model.Granted
}

func (w *world) terminate(i int, step plan.Step, how v1.Outcome) {
	w.change(i, func(pod *model.Pod) {
		if pod.Removal = how; pod.Terminating() {
			return
		}
		if step.Grace != nil {
			pod.Grace = time.Duration(*step.Grace) * time.Second
		}
		pod.DueBy = w.now.Add(pod.Grace)
		w.shortOfTime[pod.UID] = pod.Grace < pod.OwnGrace || pod.Grace > 0 && pod.DueBy.After(w.options.Deadline)
	})
}

// stir is the rest of the cluster going about its business.
func (w *world) stir() {
	switch oneOf(w.t, "event", "stop", "stop", "stop", "finish", "PDB", "arrival", "detach volume") {
	case "stop":
		w.pods = slices.DeleteFunc(w.pods, func(pod *model.Pod) bool {
			return pod.Terminating() && !w.unreachable && len(pod.Finalizers) == 0 && chance(w.t, "stops", 2)
		})
	case "finish":
		if len(w.pods) > 0 && chance(w.t, "finishes", 3) {
			w.change(rapid.IntRange(0, len(w.pods)-1).Draw(w.t, "pod"), func(pod *model.Pod) { pod.Finished = true })
		}
	case "PDB":
		if len(w.pdbs) > 0 {
			w.repdb(rapid.IntRange(0, len(w.pdbs)-1).Draw(w.t, "PDB"))
		}
	case "arrival":
		if w.made < 12 {
			w.addPod()
		}
	case "detach volume":
		w.volumes = nil
	}
}

func (w *world) pdbsIn(namespace string) []model.PDB {
	return slices.DeleteFunc(slices.Clone(w.seenPDBs), func(b model.PDB) bool { return b.Namespace != namespace })
}

// isWorkload is the test's own reading of which pods matter.
func isWorkload(pod *model.Pod) bool {
	return !pod.Mirror && !pod.Finished && pod.Owner.Kind != "DaemonSet"
}
