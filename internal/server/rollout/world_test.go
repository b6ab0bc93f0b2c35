package rollout_test

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/rollout"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	lease   = 30 * time.Second
	replace = v1.RolloutMode_ROLLOUT_MODE_REPLACE
	reboot  = v1.RolloutMode_ROLLOUT_MODE_REBOOT
)

var epoch = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC) // A Monday.

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// machine is a node and what runs it.
type machine struct {
	cluster, name, zone string
	created             time.Time
	boots               int
	// old is set for the nodes that were there at the start.
	old                          bool
	off, down, deleted, hasPods  bool
	tainted                      bool
	cordonedBy, lastAction       string
	removals, reboots, addedFors int
}

func (m *machine) uid() string  { return fmt.Sprint("uid-", m.cluster, m.name, m.old) }
func (m *machine) ready() bool  { return !m.off && !m.down }
func (m *machine) serves() bool { return !m.deleted && m.ready() && m.cordonedBy == "" }

// world is the clusters, an agent, a driver and task runners. Each moves only when a test lets it.
type world struct {
	t        failer
	now      time.Time
	r        *v1.Rollout
	wake     time.Time
	machines []*machine

	// pausedBy is set while the whole fleet is paused.
	pausedBy string
	// view is what the driver has seen of viewOf's nodes.
	view   rollout.View
	viewOf string
	// actions are by request id, and unfinished has those ids in order.
	actions    map[string]*v1.Action
	unfinished []string
	tasks      []*v1.Task
	// performed has the ids of the tasks that have taken effect. The hook is idempotent.
	performed map[string]bool
	// story has every task and every change to a node, in order.
	story []string
}

// newWorld gives each cluster one node for each letter of zones, which is its zone.
func newWorld(t failer, s *v1.RolloutSpec, zones string, prepare ...func(*world)) *world {
	t.Helper()
	if s.NodeSelector = "pool=blue"; len(s.GetClusters()) == 0 {
		s.Clusters = []string{"a"}
	}
	if err := rollout.Validate(s); err != nil {
		t.Fatalf("%v", err)
	}
	w := &world{t: t, now: epoch, actions: map[string]*v1.Action{}, performed: map[string]bool{}}
	for _, cluster := range s.GetClusters() {
		for i, zone := range zones {
			w.machines = append(w.machines, &machine{cluster: cluster, name: fmt.Sprint(cluster, i), zone: string(zone), created: epoch.Add(-time.Hour), old: true, hasPods: true})
		}
	}
	for _, f := range prepare {
		f(w)
	}
	pools := map[string]rollout.View{}
	for _, cluster := range s.GetClusters() {
		pools[cluster] = w.list(cluster)
	}
	w.r = rollout.New("r-1", s, pools, "tester", w.now)
	return w
}

func (w *world) machine(name string) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })]
}

func (w *world) node(name string) *v1.RolloutNode {
	return w.r.GetNodes()[slices.IndexFunc(w.r.GetNodes(), func(n *v1.RolloutNode) bool { return n.GetName() == name })]
}

func (w *world) join(cluster, zone string) *machine {
	m := &machine{cluster: cluster, name: fmt.Sprint("new", len(w.machines)), zone: zone, created: w.now, down: true}
	w.machines = append(w.machines, m)
	return m
}

func (w *world) list(cluster string) rollout.View {
	view := rollout.View{}
	for _, m := range w.machines {
		if m.cluster == cluster && !m.deleted {
			state := &v1.NodeState{
				Name: m.name, Uid: m.uid(), Zone: m.zone, Ready: m.ready(), Cordoned: m.cordonedBy != "", Unavailable: !m.serves(),
				BootId: fmt.Sprint(m.boots), ActionId: m.lastAction, CreateTime: timestamppb.New(m.created),
				CordonAction: strings.TrimPrefix(m.cordonedBy, "kubectl"),
			}
			hash := fnv.New64a()
			fmt.Fprint(hash, m.uid(), m.ready(), m.cordonedBy, m.boots, m.lastAction)
			state.Fingerprint, view[m.uid()] = hash.Sum64(), state
		}
	}
	return view
}

// look brings the view up to date, as NODE_CONDITION_CHANGED does.
func (w *world) look() {
	if w.viewOf != w.r.GetCluster() {
		w.view, w.viewOf = nil, w.r.GetCluster()
	}
	known, current, changes := w.view.Known(), w.list(w.viewOf), &v1.NodeChanges{}
	for _, state := range current {
		if !slices.Contains(known, state.GetFingerprint()) {
			changes.Nodes = append(changes.Nodes, state)
		}
	}
	changes.Outdated = slices.DeleteFunc(known, func(fingerprint uint64) bool { return slices.Contains(current.Known(), fingerprint) })
	w.view = w.view.With(changes)
}

// plan is the driver's pass.
func (w *world) plan() (changed bool) {
	seen := rollout.Observed{Now: w.now, Actions: w.actions, PausedBy: w.pausedBy}
	if w.viewOf == w.r.GetCluster() {
		seen.Nodes = w.view
	}
	was, before := w.r, proto.CloneOf(w.r)
	if w.r, w.wake = rollout.Next(w.r, seen); !proto.Equal(was, before) {
		w.t.Fatalf("Next changed its argument")
	}
	return w.r != was
}

// create is the driver's work after a save.
func (w *world) create() (changed bool) {
	for _, n := range w.r.GetNodes() {
		wanted := n.GetAction()
		if wanted == nil {
			continue
		}
		action := w.actions[wanted.GetRequestId()]
		switch {
		case action == nil:
			action = &v1.Action{Id: fmt.Sprint("id", len(w.actions)), Spec: wanted.GetSpec(), Status: &v1.Status{State: v1.State_STATE_PENDING}}
			w.actions[wanted.GetRequestId()], w.unfinished, changed = action, append(w.unfinished, wanted.GetRequestId()), true
		case !proto.Equal(action.GetSpec(), wanted.GetSpec()):
			w.t.Fatalf("request id %s is used for %v and %v", wanted.GetRequestId(), action.GetSpec(), wanted.GetSpec())
		}
		if action.CancelRequested = wanted.GetCancel(); wanted.GetCancel() && action.GetStartTime() == nil && !spec.Final(action.GetStatus().GetState()) {
			w.end(wanted.GetRequestId(), &v1.Status{State: v1.State_STATE_CANCELED})
			changed = true
		}
	}
	return changed
}

func (w *world) end(request string, status *v1.Status) {
	w.actions[request].Status, w.actions[request].FinishTime = status, timestamppb.New(w.now)
	w.unfinished = slices.DeleteFunc(w.unfinished, func(other string) bool { return other == request })
}

// work is the agent's next step with an action. A drain takes two: its cordon, and the rest.
func (w *world) work(request string, fails bool) {
	action := w.actions[request]
	s, m := action.GetSpec(), w.machine(action.GetSpec().GetNodeName())
	drain, status := s.GetDrainNode(), &v1.Status{State: v1.State_STATE_SUCCEEDED}
	if drain != nil && m.hasPods {
		status.Workloads = []*v1.Workload{{Namespace: "ns", Kind: "Deployment", Name: "web", ReadyWanted: 1}}
	}
	switch {
	case m.deleted && s.GetWaitForNodes() == nil:
		status = &v1.Status{State: v1.State_STATE_SKIPPED, Reason: v1.Reason_REASON_NODE_NOT_FOUND}
	case drain != nil && action.GetStartTime() == nil:
		if action.StartTime, m.lastAction = timestamppb.New(w.now), action.GetId(); m.cordonedBy == "" {
			m.cordonedBy = action.GetId()
		}
		return
	case fails || drain != nil && (action.GetCancelRequested() || m.cordonedBy == "" || !m.ready() && m.hasPods):
		if status.State, status.Message = v1.State_STATE_FAILED, "it is stuck"; action.GetCancelRequested() {
			status.State = v1.State_STATE_CANCELED
		}
		if m.cordonedBy == action.GetId() {
			m.cordonedBy, m.lastAction = "", ""
		}
	case drain != nil:
		m.hasPods, status.SafeToPowerOff = false, true
		w.tell("drain", m)
	case s.GetTaintNode() != nil:
		m.tainted = len(s.GetTaintNode().GetAdd()) > 0
	case s.GetUncordonNode() != nil && m.cordonedBy == "kubectl":
		status = &v1.Status{State: v1.State_STATE_SKIPPED, Reason: v1.Reason_REASON_CONDITION_NOT_MET, Cordoned: true}
	case s.GetUncordonNode() != nil:
		m.cordonedBy, m.lastAction, m.hasPods = "", "", true
		w.tell("uncordon", m)
	case s.GetDeleteNode() != nil && m.hasPods:
		status = &v1.Status{State: v1.State_STATE_FAILED, Reason: v1.Reason_REASON_NODE_NOT_EMPTY}
	case s.GetDeleteNode() != nil:
		m.deleted = true
		if w.tell("delete", m); w.r.GetSpec().GetManaged() {
			m.removals++
			w.join(m.cluster, m.zone)
		}
	default:
		w.tell("wait", m)
	}
	w.end(request, status)
}

func (w *world) tell(what string, m *machine) { w.story = append(w.story, what+" "+m.name) }

// claim is a runner's poll.
func (w *world) claim() (changed bool) {
	was := w.r
	var tasks []*v1.Task
	w.r, tasks = rollout.ClaimTasks(w.r, "", 10, lease, w.now)
	w.tasks = append(w.tasks, tasks...)
	return w.r != was
}

// perform is the hook.
func (w *world) perform(task *v1.Task) {
	m := w.machine(task.GetNodeName())
	if w.performed[task.GetId()] {
		return
	}
	switch w.performed[task.GetId()] = true; task.GetKind() {
	case v1.TaskKind_TASK_KIND_ADD:
		m.addedFors++
		w.join(m.cluster, m.zone)
		w.tell("add", m)
	case v1.TaskKind_TASK_KIND_REMOVE:
		m.off, m.removals = true, m.removals+1
		w.tell("remove", m)
	default:
		m.down, m.reboots = true, m.reboots+1
		w.tell("reboot", m)
	}
}

func (w *world) finish(task *v1.Task, failure string) {
	w.r = rollout.FinishTask(w.r, task.GetId(), task.GetAttempt(), failure, w.now)
	w.drop(task)
}

func (w *world) drop(task *v1.Task) {
	w.tasks = slices.DeleteFunc(w.tasks, func(other *v1.Task) bool { return other == task })
}

// boot brings up the machines that have been added or rebooted.
func (w *world) boot() (changed bool) {
	for _, m := range w.machines {
		if m.down && !m.off && (!m.old || m.reboots > m.boots) {
			m.down, m.boots, changed = false, m.boots+1, true
		}
	}
	return changed
}

// A habit replaces a part of run's well-behaved world.
type habits struct {
	// fails and stalls pick the actions that the agent fails, or does not get to.
	fails, stalls func(*v1.Action) bool
	// hook returns false to leave a task running. Nil means that it is performed, and reported done.
	hook              func(*v1.Task) bool
	unserved, noBoots bool
	// until ends the run early.
	until func() bool
}

// run lets everything happen promptly, until only time could change anything.
func (w *world) run(h habits) {
	for changed := true; changed; {
		w.look()
		if changed = w.plan() || w.wake.Equal(w.now); h.until != nil && h.until() {
			return
		}
		changed = w.create() || changed
		for _, request := range slices.Clone(w.unfinished) {
			if action := w.actions[request]; h.stalls == nil || !h.stalls(action) {
				w.work(request, h.fails != nil && h.fails(action))
				changed = true
			}
		}
		changed = !h.unserved && w.claim() || changed
		changed = !h.noBoots && w.boot() || changed
		for _, task := range slices.Clone(w.tasks) {
			if h.hook == nil {
				w.perform(task)
				w.finish(task, "")
			}
			changed = h.hook == nil || h.hook(task) || changed
		}
		changed = changed || !maps.EqualFunc(w.view, w.list(w.r.GetCluster()), func(a, b *v1.NodeState) bool { return a.GetFingerprint() == b.GetFingerprint() })
	}
}

// runToEnd is run, with the clock moved on whenever nothing else can happen.
func (w *world) runToEnd(h habits) {
	for range 1000 {
		if w.run(h); w.wake.IsZero() {
			return
		}
		w.now = w.wake
	}
	w.t.Fatalf("the rollout does not come to rest: %v", w.r)
}
