package removal_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	st "github.com/sluice/sluice/handlers/internal/snapshot/snapshottest"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

type objects = []runtime.Object

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPlanner(view *snapshot.Cluster, drain *v1.DrainNode) *removal.Planner {
	options := must(plan.NewOptions(drain, time.Time{}))
	precheck := func(*corev1.Node, []*model.Pod) (plan.Options, *v1.Status, error) { return options, nil, nil }
	return &removal.Planner{View: view, Precheck: precheck}
}

// leaving returns the nodes of zone a.
func leaving(view *snapshot.Cluster) []*snapshot.Node {
	return slices.DeleteFunc(slices.Clone(view.Nodes), func(n *snapshot.Node) bool { return n.Name[0] != 'a' })
}

// outline puts a plan into a few lines: each node's reason, the count of pods with no node, and the warnings.
func outline(p *removal.Plan) string {
	names := slices.Sorted(maps.Keys(p.Parts))
	var reasons, warnings []string
	for _, name := range names {
		reason := "ok"
		if err := p.Parts[name].Err; err != nil {
			reason = strings.TrimPrefix(halt.From(err).Reason.String(), "REASON_")
			warnings = append(warnings, err.Error())
		}
		reasons, warnings = append(reasons, reason), append(warnings, p.Parts[name].Status().GetWarnings()...)
	}
	slices.Sort(reasons)
	return fmt.Sprintf("%s, %d stranded\n%s", strings.Join(reasons, " "), p.Summary(names...).GetUnschedulableCount(), strings.Join(warnings, "\n"))
}

func TestHowDrainsOfZoneAEnd(t *testing.T) {
	a0, a1, b0, b1 := st.Node("a0"), st.Node("a1"), st.Node("b0"), st.Node("b1")
	cpu := func(n string) func(*corev1.Pod) { return st.Requests("cpu=" + n) }
	surge := &v1.DrainNode{ReplaceFirst: true}
	web := func(replicas int32, more ...runtime.Object) objects {
		return append(more, a0, b0, st.Deployment("web", replicas), st.ReplicaSet("web"))
	}
	ofJob := func(p *corev1.Pod) { p.OwnerReferences[0].Kind, p.OwnerReferences[0].UID = "Job", "job" }
	spreads := st.Spreads(corev1.LabelTopologyZone, func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) })
	everyPod := st.PDB("all", 2, 2)
	everyPod.Spec.Selector, everyPod.Status.ExpectedPods = &metav1.LabelSelector{}, 3
	shortOfOne := st.PDB("web", 1, 1)
	shortOfOne.Status.ExpectedPods = 2
	joinsDB := func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: st.App("db"), TopologyKey: corev1.LabelHostname}},
		}}
	}
	const uncertain = "the outcome is uncertain"

	for _, c := range []struct {
		name    string
		drain   *v1.DrainNode
		objects objects
		want    string
		says    []string
	}{
		{"capacity is used once", nil, objects{a0, a1, b0, st.Pod("x-0", "a0", cpu("3")), st.Pod("y-0", "a1", cpu("3"))},
			"ok ok, 1 stranded", []string{"short of free CPU", "until its pods find a node", uncertain}},
		{"a PDB's disruption is used once", nil, objects{a0, a1, st.Pod("web-0", "a0"), st.Pod("web-1", "a1"), st.PDB("web", 2, 1)},
			"DISRUPTION_BUDGET ok, 1 stranded", []string{uncertain}},
		{"a PDB that refills serves both", nil, objects{a0, a1, b0, st.Pod("web-0", "a0"), st.Pod("web-1", "a1"), st.PDB("web", 2, 1)},
			"ok ok, 0 stranded", nil},
		{"placeholders make way", surge, web(1, st.Pod("web-0", "a0"), st.Pod("spare-0", "b0", cpu("4"), st.Priority(-10))),
			"ok, 0 stranded", []string{"spare-0: would be preempted"}},
		{"a victim may have nowhere to go", nil, objects{a0, b0, st.Pod("web-0", "a0", st.Priority(1)), st.Pod("low-0", "b0", cpu("4"))},
			"ok, 0 stranded", []string{"low-0: once it has been preempted, no other node"}},
		{"the packing decides", nil, objects{
			a0, b0, b1, st.Pod("big-0", "a0", cpu("2")), st.Pod("small-0", "a0"), st.Pod("x-0", "b0", cpu("2")), st.Pod("x-1", "b1", cpu("3")),
		}, "ok, 0 stranded", []string{uncertain, "between 0 and 1 pod"}},
		{"a surge counts against the quota", surge, web(1, st.Pod("web-0", "a0"), st.Quota("pods=1", "pods=1")),
			"REPLACEMENT, 1 stranded", []string{"ResourceQuota quota"}},
		{"a surge meets its old pod", surge, objects{
			a0, st.Node("b0", func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "a" }), st.Deployment("web", 1), st.ReplicaSet("web"),
			st.Pod("web-0", "a0", st.Shuns("web", corev1.LabelTopologyZone)),
		}, "REPLACEMENT, 1 stranded", []string{"anti-affinity"}},
		{"an eviction does not", nil, objects{
			a0, st.Node("b0", func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "a" }), st.Pod("web-0", "a0", st.Shuns("web", corev1.LabelTopologyZone)),
		}, "ok, 0 stranded", []string{"for a while"}},
		{"minReadySeconds outlasts the timeout", surge, objects{
			a0, b0, st.Pod("web-0", "a0"), st.ReplicaSet("web"), st.Deployment("web", 1, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 3600 }),
		}, "REPLACEMENT, 0 stranded", []string{"minReadySeconds"}},
		{"wait_for_workloads waits in vain", &v1.DrainNode{WaitForWorkloads: true}, objects{a0, st.Pod("web-0", "a0")},
			"UNSCHEDULABLE, 1 stranded", []string{"as ready as before"}},
		{"a pending pod refills the PDB", nil, objects{a0, b0, st.Pod("web-0", "a0"), st.Pod("web-1", "", cpu("3")), shortOfOne},
			"ok, 0 stranded", nil},
		{"so does one that fits only once another has moved", nil, objects{
			a0, b0, st.Pod("db-0", "a0"), st.Pod("web-0", "a0", cpu("3")), st.Pod("web-1", "", cpu("500m"), joinsDB), shortOfOne, b1,
		}, "ok, 0 stranded", nil},
		{"a Job's backoffLimit is used once", nil, objects{a0, a1, b0, st.Pod("job-0", "a0", ofJob), st.Pod("job-1", "a1", ofJob), &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{Namespace: st.Namespace, Name: "job", UID: "job"}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(1))},
		}}, "ok ok, 0 stranded", []string{"job-1: makes Job job fail for good"}},
		{"and one that the cordon frees from its spread", nil, objects{
			a0, b0, st.Pod("web-0", "b0", spreads), st.Pod("web-1", "", spreads), st.Pod("db-0", "a0", cpu("4")), everyPod,
		}, "ok, 1 stranded", nil},
		{"a pod comes back", nil, objects{a0, st.Pod("web-0", "a0", func(p *corev1.Pod) {
			p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		})}, "ok, 0 stranded", []string{"put back on the cordoned node"}},
		{"a volume cannot detach", nil, objects{a0, &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: storagev1.VolumeAttachmentSpec{NodeName: "a0"},
			Status: storagev1.VolumeAttachmentStatus{DetachError: &storagev1.VolumeError{Message: "busy"}},
		}}, "VOLUME_ATTACHED, 0 stranded", []string{"failed to detach"}},
	} {
		view := snapshot.Of(slices.Values(c.objects))
		got := outline(must(newPlanner(view, c.drain).Plan(t.Context(), leaving(view))))
		ending, rest, _ := strings.Cut(got, "\n")
		unsaid := slices.ContainsFunc(c.says, func(text string) bool { return !strings.Contains(rest, text) })
		if ending != c.want || unsaid || strings.Contains(rest, uncertain) != slices.Contains(c.says, uncertain) {
			t.Errorf("%s: want %s, saying %q; got %s", c.name, c.want, c.says, got)
		}
	}
}

func TestImaginedNodesMakeUpTheMissingCapacity(t *testing.T) {
	daemon := func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" }
	view := snapshot.Of(slices.Values(objects{
		st.Node("a0", func(n *corev1.Node) {
			n.Spec.Unschedulable, n.Spec.Taints = true, []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
		}),
		st.Pod("logs-0", "a0", daemon), st.Pod("web-0", "a0", st.Requests("cpu=2")), st.Pod("web-1", "a0", st.Requests("cpu=2")),
	}))
	var imagined []placement.Imagined
	// Each new node has room for one, because of its DaemonSet pod.
	for _, want := range []int64{4000, 2000, 0} {
		summary := must(newPlanner(view, nil).Plan(t.Context(), view.Nodes, imagined...)).Summary("a0")
		if got := summary.GetMissingCapacity()["cpu"]; got != want || summary.GetOutages()[0].GetLasting() != (len(imagined) == 0) {
			t.Errorf("with %d new nodes, want %dm of CPU missing; got %v", len(imagined), want, summary)
		}
		imagined = append(imagined, placement.Imagined{Name: fmt.Sprint("new", len(imagined)), Like: view.Nodes[0]})
	}
}

func TestTheSameClusterGivesTheSamePlan(t *testing.T) {
	first := func() (*v1.RemovalPlan, string) {
		view := snapshot.Of(synthetic(40, 95))
		result := must(newPlanner(view, nil).Plan(t.Context(), view.Nodes[:10]))
		summary := result.Summary(slices.Sorted(maps.Keys(result.Parts))...)
		summary.ReadTime = nil
		return summary, outline(result)
	}
	summary, text := first()
	if again, textAgain := first(); summary.GetUnschedulableCount() == 0 || !proto.Equal(summary, again) || text != textAgain {
		t.Errorf("first %s\nthen %s", text, textAgain)
	}
}

func TestWhatThePlanCannotVouchForKeepsANodeFromBeingRemovable(t *testing.T) {
	unready := func(p *corev1.Pod) { p.Status.Conditions = nil }
	member := func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "StatefulSet" }
	once := func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }
	scratch := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	full, web := st.Requests("cpu=4"), st.Pod("web-0", "a0")
	broken := st.PDB("web", 1, 1)
	broken.Status.CurrentHealthy = 0
	for blocker, more := range map[string]objects{
		"":                             {web, st.Pod("spare-0", "b0", full, st.Priority(-1))},
		"not Ready turns Ready":        {st.Pod("web-0", "a0", unready), broken, st.Deployment("web", 1), st.ReplicaSet("web")},
		"waits for an earlier pod":     {st.Pod("db-9", "b0", member, unready), st.Pod("db-10", "a0", member)},
		"runs a one-off pod again":     {st.Pod("task-0", "a0", once)},
		"finalizer example.com/hold":   {st.Pod("held-0", "a0", func(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} })},
		"no pod here uses it":          {&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: storagev1.VolumeAttachmentSpec{NodeName: "a0"}}},
		"lose the work":                {web, st.Pod("batch-0", "b0", full, st.Priority(-1), once)},
		"lose the data":                {web, st.Pod("cache-0", "b0", full, st.Priority(-1), scratch)},
		"its PDB allows no disruption": {web, st.Pod("low-0", "b0", full, st.Priority(-1)), st.PDB("low", 1, 1)},
	} {
		view := snapshot.Of(slices.Values(append(more, st.Node("a0"), st.Node("b0"))))
		drain := &v1.DrainNode{ReplaceFirst: strings.Contains(blocker, "turns Ready")}
		got := must(removal.NewSurvey(newPlanner(view, drain)).Verdict(t.Context(), view.Node("a0")))
		if got.GetRemovable() != (blocker == "") || !strings.Contains(got.GetBlocker(), blocker) {
			t.Errorf("want the blocker %q; got %v", blocker, got)
		}
	}
}

func TestTheAgentsPodStaysRatherThanPreemptAWorkload(t *testing.T) {
	for priority, stays := range map[int32]bool{-1: false, 0: true} {
		view := snapshot.Of(slices.Values(objects{
			st.Node("a0"), st.Node("b0"), st.Pod("agent-0", "a0", st.Priority(1000)), st.Pod("other-0", "b0", st.Requests("cpu=4"), st.Priority(priority)),
		}))
		options := must(plan.NewOptions(nil, time.Time{}))
		options.Agent.Namespace, options.Agent.Name = st.Namespace, "agent-0"
		planner := &removal.Planner{View: view, Precheck: func(*corev1.Node, []*model.Pod) (plan.Options, *v1.Status, error) { return options, nil, nil }}
		if got := outline(must(planner.Plan(t.Context(), leaving(view)))); strings.Contains(got, "is the agent itself") != stays {
			t.Errorf("beside a pod of priority %d: %s", priority, got)
		}
	}
}

func TestAnImaginedNodeLacksTheLabelsThatNameItsModel(t *testing.T) {
	own := map[string]string{"local.example.com/node": "a0"}
	view := snapshot.Of(slices.Values(objects{
		st.Node("a0", func(n *corev1.Node) { maps.Copy(n.Labels, own) }), st.Pod("db-0", "a0", func(p *corev1.Pod) { p.Spec.NodeSelector = own }),
	}))
	got := outline(must(newPlanner(view, nil).Plan(t.Context(), view.Nodes, placement.Imagined{Name: "new", Like: view.Nodes[0]})))
	if !strings.HasPrefix(got, "ok, 1 stranded") {
		t.Error(got)
	}
}

func TestWhichNodesAreRemovable(t *testing.T) {
	view := snapshot.Of(slices.Values(objects{
		st.Node("bare"), st.Pod("bare-0", "bare", st.Requests("cpu=4"), func(p *corev1.Pod) { p.OwnerReferences = nil }),
		st.Node("guarded"), st.Pod("db-0", "guarded", st.Requests("cpu=4")), st.PDB("db", 1, 1),
		st.Node("huge"), st.Pod("huge-0", "huge", st.Requests("cpu=4")),
		st.Node("stays"), st.Pod("stays-0", "stays", st.Requests("cpu=4"), func(p *corev1.Pod) { p.Labels["sluice/drain"] = "skip" }),
		st.Node("x"), st.Pod("web-0", "x"), st.Node("y"), st.Pod("web-1", "y"), st.Node("z"), st.Pod("web-2", "z"),
	}))
	survey := removal.NewSurvey(newPlanner(view, nil))
	for name, want := range map[string]v1.Reason{
		"bare": v1.Reason_REASON_UNMANAGED, "guarded": v1.Reason_REASON_DISRUPTION_BUDGET, "huge": v1.Reason_REASON_UNSCHEDULABLE,
		"stays": v1.Reason_REASON_OPTED_OUT, "x": 0, "y": 0, "z": 0,
	} {
		got := must(survey.Verdict(t.Context(), view.Node(name)))
		if blocked := want != 0; got.GetReason() != want || got.GetRemovable() == blocked || (got.GetBlocker() != "" && got.GetRemedy() != "") != blocked {
			t.Errorf("%s: want %s, got %v", name, want, got)
		}
	}
	for places, want := range []string{"", "x", "x y", "x y"} {
		if got := strings.Join(must(survey.Together(t.Context(), view.Nodes, places)), " "); got != want {
			t.Errorf("with %d places, want %q to go together, got %q", places, want, got)
		}
	}
}
