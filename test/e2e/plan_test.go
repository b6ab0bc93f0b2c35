package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// fillsANode asks for most of the 1000 CPUs that a fixture's node has.
func fillsANode(p *corev1.PodTemplateSpec) {
	p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("600")}
}

func (s *scene) plan(p *v1.PlanRemoval, state v1.State, reason v1.Reason) *v1.Status {
	s.t.Helper()
	return s.run(harness.Plan(p), state, reason)
}

func TestNodesThatFitSinglyDoNotFitTogether(t *testing.T) {
	s := newScene(t)
	second := s.Node("second", func(n *corev1.Node) { n.Spec.ProviderID = "sim://" + n.Name })
	s.Deployment("one", s.node, 1, fillsANode)
	s.Deployment("two", second, 1, fillsANode)
	both, drain := []string{s.node, second}, &v1.DrainNode{ReplaceFirst: true}

	var failures int
	for _, node := range both {
		spec := dry(harness.Delete(node, &v1.DeleteNode{Drain: drain}))
		if moves := s.run(spec, succeeded, noReason).GetPlan().GetMoves(); len(moves) != 1 || moves[0].GetToNode() != s.spare {
			t.Errorf("got %v", moves)
		}
		spec.DryRunWith = both
		status := s.Operator.Run(t, spec).GetStatus()
		if s.wantWarning(status, "the outcome is uncertain"); status.GetState() == failed {
			failures++
		}
	}
	if failures != 1 {
		t.Errorf("%d of the two dry runs failed, want 1", failures)
	}

	query := &v1.PlanRemoval{Nodes: []string{s.node, "sim://" + second}, Drain: drain}
	status := s.plan(query, failed, v1.Reason_REASON_REPLACEMENT)
	if p := status.GetPlan(); len(status.GetNodes()) != 2 || status.GetPods()[0].GetNodeName() == "" || p.GetUnschedulableCount() != 1 || p.GetMissingCapacity()["cpu"] != 600_000 {
		t.Errorf("got %v", status)
	}
	query.AddNodes = []*v1.NewNodes{{Count: 1, Like: s.node}}
	s.plan(query, succeeded, noReason)

	page := s.run(&v1.ActionSpec{Kind: &v1.ActionSpec_InspectNodes{InspectNodes: &v1.InspectNodes{
		NodeSelector: fmt.Sprintf("%s in (%s, %s)", corev1.LabelHostname, s.node, second), Removable: true,
	}}}, succeeded, noReason).GetNodePage()
	if nodes := page.GetNodes(); !nodes[0].GetRemovability().GetRemovable() || !nodes[1].GetRemovability().GetRemovable() || len(page.GetRemovableTogether()) != 1 {
		t.Errorf("got %v", page)
	}
	s.wantNoWrites()
}

func TestAPlanReportsEachNodeThatWouldNotBeDrained(t *testing.T) {
	s := newScene(t)
	protected := s.Node("protected", harness.NodeLabel("node-role.kubernetes.io/control-plane", ""))
	optedOut := s.Node("shy", harness.NodeLabel("sluice/skip-drain", "true"))

	status := s.plan(&v1.PlanRemoval{Nodes: []string{s.node, protected, optedOut, "absent"}}, failed, v1.Reason_REASON_POLICY)

	var got []v1.Reason
	for _, entry := range status.GetNodes() {
		got = append(got, entry.GetReason())
	}
	if want := []v1.Reason{noReason, v1.Reason_REASON_POLICY, v1.Reason_REASON_OPTED_OUT, v1.Reason_REASON_NODE_NOT_FOUND}; !slices.Equal(got, want) {
		t.Errorf("want %v, got %v", want, status.GetNodes())
	}
	s.plan(&v1.PlanRemoval{NodeSelector: s.NodeSelector + ",absent"}, skipped, v1.Reason_REASON_NODE_NOT_FOUND)
	s.plan(&v1.PlanRemoval{Nodes: []string{s.node}, AddNodes: []*v1.NewNodes{{Count: 1, Like: "absent"}}}, failed, v1.Reason_REASON_NODE_NOT_FOUND)
}

func TestAPoolsDryRunUsesADisruptionOnce(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	s.scaleOntoSpare("web")
	s.adminUncordons()
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	pool := harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector, MaxUnavailable: "100%", Drain: &v1.DrainNode{EvictionTimeout: seconds(2)}})

	if p := s.run(dry(pool), failed, v1.Reason_REASON_DISRUPTION_BUDGET).GetPlan(); p.GetMoveCount() != 1 {
		t.Errorf("got %v", p)
	}
}

func TestPlaceholdersArePreemptedInADryRunToo(t *testing.T) {
	s := newScene(t)
	s.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Value: -10})
	s.blocker("web", fillsANode)
	s.Deployment("placeholder", s.spare, 1, fillsANode, func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = s.Namespace })
	drain := &v1.DrainNode{ReplaceFirst: true, SettleTime: seconds(0.001)}

	if moves := s.run(dry(harness.Drain(s.node, drain)), succeeded, noReason).GetPlan().GetMoves(); len(moves) != 1 || len(moves[0].GetPreempts()) != 1 {
		t.Errorf("got %v", moves)
	}
	s.drain(drain, succeeded, noReason)
}

func TestADryRunNamesTheQuotaThatRefusesASurge(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	s.Quota("full", corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")})

	s.run(dry(harness.Drain(s.node, &v1.DrainNode{})), succeeded, noReason)
	status := s.run(dry(harness.Drain(s.node, &v1.DrainNode{ReplaceFirst: true})), failed, v1.Reason_REASON_REPLACEMENT)

	s.wantText(status.GetMessage(), "ResourceQuota full")
}

func TestAMissingRightCostsOnlyItsPartOfAPrediction(t *testing.T) {
	id := harness.SharedCluster(t).AgentIdentityWithout(t, "first-release",
		"persistentvolumeclaims", "persistentvolumes", "storageclasses", "csinodes", "resourcequotas", "namespaces", "replicasets", "deployments")
	s := newSceneWith(t, harness.AgentOptions{Identity: &id})
	_, mountsLocal := s.volume("local", func(v *corev1.PersistentVolumeSpec) {
		v.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{s.node}}},
		}}}}
	})
	s.StatefulSet("db", s.node, 1, mountsLocal)
	s.blocker("web")

	status := s.run(dry(harness.Drain(s.node, &v1.DrainNode{ReplaceFirst: true})), succeeded, noReason)

	s.wantWarning(status, "db-0", "out of reach")
	s.wantWarning(status, "web", "uncertain", "list resourcequotas")
	s.wantText(strings.Join(status.GetPlan().GetNotModeled(), "\n"), "list resourcequotas", "list csinodes")
	refused := s.Agent.Requests(t).Of("list", "resourcequotas").Where(func(r localcluster.Request) bool { return r.Code == http.StatusForbidden })
	if len(refused) != 1 {
		t.Errorf("want one refused list of quotas, got:\n%s", refused)
	}
}

func TestReplaceFirstDeclinesWhatCannotRunTwice(t *testing.T) {
	t.Parallel()
	for why, setUp := range map[string]func(*scene){
		"Argo Rollout": func(s *scene) {
			s.Create(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.ReplicaSetSpec{
				Selector: harness.Selector("web"), Template: s.Template("web", s.node, harness.Label("rollouts-pod-template-hash", "abc"), s.onlyFits(s.node)),
			}})
			s.AwaitPods("web", s.node, 1)
		},
		"ResourceClaim gpu": func(s *scene) {
			s.Create(&resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}})
			s.Deployment("web", s.node, 1, func(p *corev1.PodTemplateSpec) {
				p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: new("gpu")}}
			})
		},
	} {
		t.Run(why, func(t *testing.T) {
			s := newScene(t)
			setUp(s)
			drain := &v1.DrainNode{ReplaceFirst: true}

			s.wantWarning(s.run(dry(harness.Drain(s.node, drain)), succeeded, noReason), "cannot be replaced first", why)
			s.wantWarning(s.drain(drain, succeeded, noReason), "cannot be replaced first", why)
			s.wantNone("patches of pods", s.requests().Of("patch", "pods"))
		})
	}
}
