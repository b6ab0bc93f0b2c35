package handlers_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// The limits over time count the whole cluster, so these tests do not run beside others.

const frozen = "freezes: [{from: 2000-01-01, to: 2999-12-31, timeZone: UTC}]"

// owned is a cluster whose owner changes the policy, and whose agent can be replaced.
type owned struct {
	*harness.Fixture
	*handlers.Handlers
	t       *testing.T
	cluster *harness.Cluster
	policy  atomic.Pointer[policy.Policy]
}

func newOwned(t *testing.T, lines ...string) *owned {
	t.Helper()
	o := &owned{t: t, cluster: harness.SharedCluster(t)}
	o.Fixture = harness.NewFixture(t, o.cluster)
	o.setPolicy(lines...)
	o.restart()
	return o
}

func (o *owned) setPolicy(lines ...string) {
	o.t.Helper()
	p, err := policy.Parse([]byte(strings.Join(lines, "\n")))
	harness.Check(o.t, err)
	o.policy.Store(&p)
}

func (o *owned) restart() {
	var err error
	o.Handlers, err = handlers.New(handlers.Options{
		Config: o.cluster.Config, Counts: types.NamespacedName{Namespace: o.Namespace}, Policy: func() policy.Policy { return *o.policy.Load() },
	})
	harness.Check(o.t, err)
}

// impatient cancels its action as soon as that has to wait, and keeps the reason.
type impatient struct {
	unattended
	once     sync.Once
	why      string
	canceled chan struct{}
	confirm  func()
}

func (i *impatient) Canceled() <-chan struct{} { return i.canceled }

func (i *impatient) Confirm(context.Context, *v1.Status) error {
	if i.confirm != nil {
		i.confirm()
	}
	return nil
}

func (i *impatient) Report(status *v1.Status) {
	if status.GetReason() == v1.Reason_REASON_NO_ROOM {
		i.once.Do(func() { i.why = status.GetMessage(); close(i.canceled) })
	}
}

// try returns the action's result, with the reason for which it waited, if it did, as its message.
func (o *owned) try(lease *v1.Lease, confirm func()) *v1.Status {
	session := &impatient{canceled: make(chan struct{}), confirm: confirm}
	status := o.Handle(o.t.Context(), lease, session)
	if session.why != "" {
		status.Reason, status.Message = v1.Reason_REASON_NO_ROOM, session.why
	}
	return status
}

func fresh(s *v1.ActionSpec) *v1.Lease { return &v1.Lease{ActionId: rand.Text(), Spec: s} }

func (o *owned) want(lease *v1.Lease, reason v1.Reason, parts ...string) *v1.Status {
	o.t.Helper()
	status := o.try(lease, nil)
	ok := status.GetReason() == reason && (reason != 0 || status.GetState() == v1.State_STATE_SUCCEEDED)
	for _, part := range parts {
		ok = ok && strings.Contains(status.GetMessage()+strings.Join(status.GetWarnings(), "\n"), part)
	}
	if !ok {
		o.t.Fatalf("{%v} ended as {%v}; want %s and %q", lease, status, reason, parts)
	}
	return status
}

func (o *owned) succeeds(s *v1.ActionSpec, parts ...string) *v1.Status {
	o.t.Helper()
	return o.want(fresh(s), 0, parts...)
}

func (o *owned) waits(s *v1.ActionSpec, parts ...string) {
	o.t.Helper()
	o.want(fresh(s), v1.Reason_REASON_NO_ROOM, parts...)
}

// begin returns once the drain has cordoned its node. Stop ends its lease.
func (o *owned) begin(lease *v1.Lease) (stop func()) {
	ctx, cancel := context.WithCancel(o.t.Context())
	var running sync.WaitGroup
	running.Go(func() { o.Handle(ctx, lease, confirms(99)) })
	harness.Eventually(o.t, "the cordon", func() bool {
		return strings.Contains(o.GetNode(lease.GetSpec().GetNodeName()).Annotations["sluice/record"], lease.GetActionId())
	})
	return func() { cancel(); running.Wait() }
}

func (o *owned) inspect(removable bool) *v1.NodePage {
	o.t.Helper()
	return o.succeeds(&v1.ActionSpec{Kind: &v1.ActionSpec_InspectNodes{InspectNodes: &v1.InspectNodes{NodeSelector: "ours=" + o.Namespace, Removable: removable}}}).GetNodePage()
}

func (o *owned) node(name, pool string) string {
	return o.Node(name, harness.NodeLabel("pool", o.Namespace+pool), harness.NodeLabel("ours", o.Namespace), harness.NodeLabel("team-daemon", "yes"))
}

// blocked is a node with a pod that no eviction can move.
func (o *owned) blocked(name string) string {
	node := o.node(name, "db")
	o.Pod(name, node, harness.Grace(1))
	o.Budget(name, name, harness.MinAvailable("1"))
	return node
}

func asDryRun(s *v1.ActionSpec) *v1.ActionSpec {
	s = proto.CloneOf(s)
	s.DryRun = true
	return s
}

func withDeadline(node string, deadline time.Duration) *v1.ActionSpec {
	return harness.Drain(node, &v1.DrainNode{Deadline: durationpb.New(deadline)})
}

func TestNoActionIsAWayRoundAWait(t *testing.T) {
	o := newOwned(t, "maxNodesPerHour: 1")
	used, node := o.node("used", "db"), o.node("old", "db")
	o.DaemonSet("daemon", node, func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector["team-daemon"] = "yes" })
	o.Create(o.NewPod("homeless", "", func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector = map[string]string{"no": "node"} }))
	harness.Eventually(t, "an unschedulable pod", func() bool { return len(o.Pods("homeless")[0].Status.Conditions) > 0 })
	o.succeeds(harness.Cordon(used))

	taint := func(key, effect string) *v1.ActionSpec {
		return harness.Taint(node, &v1.TaintNode{Add: []*v1.Taint{{Key: key, Effect: effect}}})
	}
	label := func(key string) *v1.ActionSpec {
		return &v1.ActionSpec{NodeName: node, Kind: &v1.ActionSpec_LabelNode{LabelNode: &v1.LabelNode{Remove: []string{key}}}}
	}
	superseding := harness.Drain(node, &v1.DrainNode{})
	superseding.Supersede = true
	drains := []*v1.ActionSpec{
		harness.Drain(node, &v1.DrainNode{}), harness.Delete(node, &v1.DeleteNode{Drain: &v1.DrainNode{}}), superseding, withDeadline(node, time.Hour),
		harness.DrainPool(&v1.DrainPool{NodeSelector: corev1.LabelHostname + "=" + node, MaxUnavailable: "100%"}),
	}
	takeOut := append([]*v1.ActionSpec{harness.Cordon(node), harness.Delete(node, &v1.DeleteNode{AllowRunningPods: true}), taint("go", "NoExecute")}, drains...)
	disrupt := append([]*v1.ActionSpec{taint(corev1.TaintNodeOutOfService, "NoSchedule"), label("team-daemon")}, takeOut...)
	inThreeDays := time.Now().UTC().AddDate(0, 0, 3)

	for _, c := range []struct {
		policy, says string
		ways         []*v1.ActionSpec
	}{
		{fmt.Sprintf("windows: [%s 1:00-2:00 UTC]", inThreeDays.Weekday()), "windows let no disruptive action start until " + inThreeDays.Format("Mon 2006-01-02") + " 01:00 UTC", disrupt},
		{frozen, "freezes let no disruptive action start until Wed 3000-01-01 00:00 UTC", disrupt},
		{"maxNodesPerHour: 1", "UTC, by " + used, disrupt},
		{"limits: [{nodes: pool=" + o.Namespace + "db, maxUnavailable: 50%}]", `db" is 1, and at least that many nodes are cordoned, not Ready or otherwise unavailable: ` + used, takeOut},
		{"maxPendingPods: 0", "maxPendingPods is 0", drains},
		{"paused: true\ndeadlineDrainsPerHour: 9", "paused", disrupt},
	} {
		o.setPolicy(c.policy, "allowOutOfServiceTaint: true", "writableLabelPrefixes: [team-, pool]")
		before := o.GetNode(node)
		for _, way := range c.ways {
			o.waits(way, c.says)
			if status := o.try(fresh(asDryRun(way)), nil); !strings.Contains(status.GetMessage()+strings.Join(status.GetWarnings(), ""), c.says) {
				t.Errorf("under %s, a dry run of {%v} ended as {%v}", c.policy, way, status)
			}
			if way.GetDrainPool() == nil { // The backend says that it had started.
				o.want(&v1.Lease{ActionId: "forged", Spec: way, LastStatus: &v1.Status{NodeUid: string(before.UID)}}, v1.Reason_REASON_NO_ROOM, c.says)
			}
		}
		if after := o.GetNode(node); !equality.Semantic.DeepEqual(after.Spec, before.Spec) || len(after.Labels) != len(before.Labels) {
			t.Fatalf("under %s, the node became %v", c.policy, after)
		}
		if o.policy.Load().Paused {
			continue
		}
		if page := o.inspect(true); strings.Contains(strings.Join(page.GetRemovableTogether(), " "), node) ||
			page.GetAllowance().GetLimitingRule() != strings.Split(c.policy, ":")[0] {
			t.Errorf("under %s, a listing has %v and {%v}", c.policy, page.GetRemovableTogether(), page.GetAllowance())
		}
		o.succeeds(harness.Uncordon(node, &v1.UncordonNode{}))
		o.succeeds(label("team-unused"))
		o.succeeds(harness.Taint(used, &v1.TaintNode{Add: []*v1.Taint{{Key: "soft", Effect: "NoSchedule"}}}))
	}
	o.setPolicy("limits: [{nodes: pool=db, maxUnavailable: 1}]", "writableLabelPrefixes: [pool]")
	o.want(fresh(label("pool")), v1.Reason_REASON_POLICY, "limits selects on it")

	// A drain starts as soon as the pods are no longer pending.
	o.setPolicy("maxPendingPods: 0")
	session, result := hearing{confirms(9), make(chan v1.Reason, 99)}, make(chan *v1.Status, 1)
	go func() { result <- o.Handle(t.Context(), fresh(drains[0]), session) }()
	if reason := <-session.reasons; reason != v1.Reason_REASON_NO_ROOM {
		t.Fatalf("the drain reports %s", reason)
	}
	harness.Check(t, o.cluster.Client.CoreV1().Pods(o.Namespace).Delete(t.Context(), "homeless", metav1.DeleteOptions{}))
	if status := <-result; status.GetState() != v1.State_STATE_SUCCEEDED {
		t.Errorf("the drain ended as {%v}", status)
	}
}

func TestAWindowGovernsOnlyTheStart(t *testing.T) {
	o := newOwned(t, "maxNodesPerHour: 3")
	node, cordoned, late := o.blocked("old"), o.node("cordoned", "web"), o.node("late", "web")
	deletion, cordon := fresh(harness.Delete(node, &v1.DeleteNode{Drain: &v1.DrainNode{}})), fresh(harness.Cordon(cordoned))
	o.want(cordon, 0)
	o.begin(deletion)()

	// The freeze begins while the backend is confirming.
	if status := o.try(fresh(harness.Cordon(late)), func() { o.setPolicy("maxNodesPerHour: 3", frozen) }); status.GetReason() != v1.Reason_REASON_NO_ROOM {
		t.Errorf("a cordon that was confirmed late ended as {%v}", status)
	}
	if counts := o.counts(); strings.Contains(counts, late) || !strings.Contains(counts, cordoned) {
		t.Errorf("the counts are %s", counts)
	}
	o.restart()
	cordon.Spec = harness.Delete(cordoned, &v1.DeleteNode{})
	o.want(cordon, v1.Reason_REASON_NO_ROOM, "freezes")

	before := o.counts()
	harness.Check(t, o.cluster.Client.PolicyV1().PodDisruptionBudgets(o.Namespace).Delete(t.Context(), "old", metav1.DeleteOptions{}))
	deletion.LastStatus = &v1.Status{NodeUid: string(o.GetNode(node).UID), Cordoned: true}
	o.want(deletion, 0, "deleted the node")
	if after := o.counts(); after != before {
		t.Errorf("the counts went from %s to %s", before, after)
	}
}

func (o *owned) counts() string {
	o.t.Helper()
	stored, err := o.cluster.Client.CoreV1().ConfigMaps(o.Namespace).Get(o.t.Context(), "sluice-counts", metav1.GetOptions{})
	harness.Check(o.t, err)
	return stored.Data["counts.json"]
}

func (o *owned) setCounts(text string) {
	o.t.Helper()
	_, err := o.cluster.Client.CoreV1().ConfigMaps(o.Namespace).Patch(o.t.Context(), "sluice-counts", types.MergePatchType,
		fmt.Appendf(nil, `{"data": {"counts.json": %q}}`, text), metav1.PatchOptions{})
	harness.Check(o.t, err)
}

func TestHourlyCountsAreSharedFailClosedAndLapse(t *testing.T) {
	o := newOwned(t, "maxNodesPerHour: 2")
	a, b, c := o.node("a", "web"), o.node("b", "web"), o.node("c", "web")
	o.succeeds(harness.Cordon(a))
	first := o.Handlers
	o.restart()
	o.succeeds(harness.Cordon(b))
	o.Handlers = first // It has not heard of b.
	o.waits(harness.Cordon(c), "maxNodesPerHour is 2", a+", "+b)
	o.succeeds(harness.Drain(a, &v1.DrainNode{}))

	o.restart()
	o.waits(harness.Cordon(c), "maxNodesPerHour is 2") // It has now just read the counts.
	o.setCounts("garbled")
	o.want(fresh(harness.Drain(a, &v1.DrainNode{})), v1.Reason_REASON_POLICY, "counts cannot be stored")
	o.waits(harness.Cordon(c), "maxNodesPerHour cannot be counted", "sluice-counts")
	o.succeeds(harness.Uncordon(a, &v1.UncordonNode{}))

	lapse := time.Now().Add(time.Second)
	o.setCounts(fmt.Sprintf(`{"v":1,"nodes":{"x":{"time":%q},"y":{"time":%q}}}`, lapse.Add(-time.Hour).Format(time.RFC3339Nano), time.Now().Format(time.RFC3339)))
	o.restart()
	if status := o.Handle(t.Context(), fresh(harness.Cordon(c)), confirms(9)); status.GetState() != v1.State_STATE_SUCCEEDED || time.Now().Before(lapse) {
		t.Errorf("%s after a count lapsed, got {%v}", time.Since(lapse), status)
	}
}

func TestRemovableNodesFitEveryLimit(t *testing.T) {
	o := newOwned(t)
	o.setPolicy("maxNodesPerHour: 3", "limits: [{nodes: pool="+o.Namespace+"db, maxUnavailable: 1}]")
	for i := range 3 {
		o.node(fmt.Sprint("db", i), "db")
		o.node(fmt.Sprint("web", i), "web")
	}
	page := o.inspect(true)
	if together := page.GetRemovableTogether(); len(together) != 3 || strings.Count(strings.Join(together, " "), "-db") != 1 || page.GetAllowance().GetNodesLeft() != 3 {
		t.Errorf("got %v and {%v}", together, page.GetAllowance())
	}
	o.succeeds(harness.Plan(&v1.PlanRemoval{NodeSelector: "pool=" + o.Namespace + "db"}), "only 1 of these 3 nodes", "in the policy's limits")
	o.succeeds(harness.DrainPool(&v1.DrainPool{NodeSelector: "ours=" + o.Namespace, MaxUnavailable: "100%"}), "drained 3 of this round's 3 nodes")
}

func TestOnlySoManyDeadlineDrainsPassAndOnlyThoseThatNeedTo(t *testing.T) {
	o := newOwned(t, "deadlineDrainsPerHour: 1")
	easy, spot, next := o.node("easy", "web"), o.node("spot", "web"), o.node("next", "web")
	o.succeeds(withDeadline(easy, time.Minute))

	o.setPolicy("deadlineDrainsPerHour: 1", "maxFallback: none", "minEvictionTimeout: 5m", "maxUnavailable: 1", "maxNodesPerHour: 1", frozen)
	o.succeeds(asDryRun(withDeadline(next, time.Minute)), "one of its deadlineDrainsPerHour")
	o.succeeds(withDeadline(spot, time.Minute))
	o.restart()
	o.succeeds(withDeadline(spot, time.Minute))
	o.want(fresh(withDeadline(spot, 2*time.Hour)), v1.Reason_REASON_POLICY, "maxFallback") // Passes cannot be saved up.
	for _, s := range []*v1.ActionSpec{withDeadline(next, time.Minute), asDryRun(withDeadline(next, time.Minute))} {
		o.want(fresh(s), v1.Reason_REASON_POLICY, "maxFallback", "deadlineDrainsPerHour is 1, and is used up until", spot)
	}
	if left := o.inspect(false).GetAllowance().DeadlineDrainsLeft; left == nil || *left != 0 {
		t.Errorf("%v passes are left", left)
	}

	o.setPolicy("deadlineDrainsPerHour: 1", frozen)
	late := fresh(withDeadline(next, time.Minute))
	late.Age = durationpb.New(time.Minute - 300*time.Millisecond)
	if status := o.Handle(t.Context(), late, confirms(0)); status.GetState() != v1.State_STATE_EXPIRED || status.GetReason() != v1.Reason_REASON_NO_ROOM ||
		!strings.Contains(status.GetMessage(), "before its deadline") || !strings.Contains(status.GetMessage(), "deadlineDrainsPerHour") {
		t.Errorf("got {%v}", status)
	}
}

func TestALongDeadNodeMayBeForcedUntilItIsHeardFrom(t *testing.T) {
	o := newOwned(t, "maxFallback: none", "minEvictionTimeout: 5m", "deadNodeAfter: 15m")
	since := func(node string, status corev1.ConditionStatus) {
		_, err := o.cluster.Client.CoreV1().Nodes().PatchStatus(t.Context(), node, fmt.Appendf(nil,
			`{"status": {"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`, status, time.Now().Add(-time.Hour).Format(time.RFC3339)))
		harness.Check(t, err)
	}
	drained, deleted := o.blocked("drained"), o.blocked("deleted")
	for _, node := range []string{drained, deleted} {
		o.KillKubelet(node)
		since(node, corev1.ConditionUnknown)
	}
	kill := harness.Delete(deleted, &v1.DeleteNode{AllowRunningPods: true})
	force := harness.Drain(drained, &v1.DrainNode{SkipEviction: true, Fallback: v1.Fallback_FALLBACK_FORCE_DELETE, DeleteTimeout: durationpb.New(2 * time.Second)})

	confirmations := 0
	if status := o.try(fresh(kill), func() {
		if confirmations++; confirmations == 2 { // The last, just before the delete.
			since(deleted, corev1.ConditionFalse)
		}
	}); status.GetReason() != v1.Reason_REASON_POLICY || len(o.PodsOn(deleted)) != 1 {
		t.Fatalf("the delete of a node that came back ended as {%v}", status)
	}

	since(deleted, corev1.ConditionUnknown)
	for _, s := range []*v1.ActionSpec{force, kill} {
		o.succeeds(asDryRun(s))
		if status := o.succeeds(s); len(o.PodsOn(s.GetNodeName())) > 0 {
			t.Errorf("a pod is left after {%v}", status)
		}
	}
}

func TestADrainThatNeedsAPassWaitsWhileTheCountsCannotBeRead(t *testing.T) {
	o := newOwned(t, "deadlineDrainsPerHour: 9", "maxFallback: none")
	spot := o.node("spot", "web")
	o.succeeds(withDeadline(spot, time.Minute))
	o.setCounts("garbled")
	o.restart()

	o.waits(withDeadline(spot, time.Minute), "deadlineDrainsPerHour cannot be counted")
}
