package deploy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/durationpb"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// A grant is one verb on one resource, or on one object of it.
type grant struct{ Verb, Group, Resource, Name string }

func (g grant) String() string {
	return strings.Join([]string{g.Verb, g.Group, g.Resource, g.Name}, " ")
}

func sorted(grants []grant) []grant {
	return slices.SortedFunc(slices.Values(grants), func(a, b grant) int { return strings.Compare(a.String(), b.String()) })
}

// granted spells out every rule of the agent's chart.
func granted(t *testing.T, flags ...string) (grants []grant) {
	t.Helper()
	objects := render(t, agentChart, flags...)
	var rules []rbacv1.PolicyRule
	for _, role := range all[*rbacv1.ClusterRole](objects) {
		rules = append(rules, role.Rules...)
	}
	for _, role := range all[*rbacv1.Role](objects) {
		rules = append(rules, role.Rules...)
	}
	for _, rule := range rules {
		if len(rule.APIGroups) != 1 || len(rule.ResourceNames) > 1 || len(rule.NonResourceURLs) > 0 {
			t.Fatalf("a rule is wider than this test can spell out: %v", rule)
		}
		for _, verb := range rule.Verbs {
			for _, target := range rule.Resources {
				grants = append(grants, grant{verb, rule.APIGroups[0], target, strings.Join(rule.ResourceNames, "")})
			}
		}
	}
	return sorted(grants)
}

func TestTheChartGrantsWhatTheAgentNeedsAndNoMore(t *testing.T) {
	t.Parallel()
	const leases = "coordination.k8s.io"
	needed := map[string][]grant{"rbac.create": {
		{"get", "", "namespaces", "kube-system"},
		{"create", leases, "leases", ""},
		{"get", leases, "leases", "sluice-agent"},
		{"update", leases, "leases", "sluice-agent"},
		{"watch", leases, "leases", "sluice-agent"},
	}}
	for _, r := range handlers.Rights() {
		needed[r.Value] = append(needed[r.Value], grant{r.Verb, r.Group, strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/"), ""})
	}
	for _, r := range handlers.CountsRights() {
		needed[r.Value] = append(needed[r.Value], grant{r.Verb, r.Group, r.Resource, "sluice-agent-counts"})
	}
	for values, want := range map[string][]grant{
		"rbac.create=true":       needed["rbac.create"],
		"rbac.replaceFirst=true": slices.Concat(needed["rbac.create"], needed["rbac.replaceFirst"]),
		"rbac.create=false":      nil,
	} {
		got := granted(t, "--set", values)
		if diff := cmp.Diff(sorted(want), got); diff != "" {
			t.Errorf("with %s (-needed +granted):\n%s", values, diff)
		}
		for _, g := range got {
			if strings.Contains(g.String(), "*") || g.Resource == "secrets" {
				t.Errorf("with %s the chart grants %s", values, g)
			}
		}
	}
}

func TestEveryGrantedRightIsUsed(t *testing.T) {
	t.Parallel()
	c := harness.SharedCluster(t)
	f := harness.NewFixture(t, c)
	options := harness.AgentOptions{LeaderElectNamespace: f.Namespace, Policy: "{maxUnavailable: 100, maxNodesPerHour: 100}"}
	s := harness.StartStack(t, c, options)
	options.Server = s.Server.Addr
	standby := harness.StartAgent(t, c, options)

	node, _ := f.Node("old"), f.Node("spare")
	f.Deployment("web", node, 1)
	f.Service("web")
	f.Budget("web", "web", harness.MinAvailable("1"))
	f.Pod("stubborn", node)
	f.Budget("stubborn", "stubborn", harness.MinAvailable("1"))
	f.StatefulSet("db", node, 1, withAttachedVolume(f, node))

	f.Create(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{
		Template: f.Template("job", node, func(p *corev1.PodTemplateSpec) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }),
	}})
	f.AwaitPods("job", node, 1)
	f.Pod("choosy", node, func(p *corev1.PodTemplateSpec) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			LabelSelector: harness.Selector("rival"), NamespaceSelector: harness.Selector("rival"), TopologyKey: corev1.LabelHostname,
		}}}}
	})

	// A plan reads only the kinds of object that some pod, or the drain's options, make matter.
	s.Operator.Run(t, harness.Plan(&sluicev1.PlanRemoval{Nodes: []string{node}, Drain: &sluicev1.DrainNode{ReplaceFirst: true}}))
	id := s.Operator.Create(t, harness.Delete(node, &sluicev1.DeleteNode{Drain: &sluicev1.DrainNode{
		ReplaceFirst: true, SettleTime: durationpb.New(time.Millisecond), ConnectionDrain: durationpb.New(time.Millisecond),
		EvictionTimeout: durationpb.New(5 * time.Second), Fallback: sluicev1.Fallback_FALLBACK_DELETE,
	}})).GetId()
	s.Operator.WaitFor(t, id, "the wait for the volume", func(s *sluicev1.Status) bool { return s.GetReason() == sluicev1.Reason_REASON_VOLUME_ATTACHED })
	harness.Check(t, c.Client.StorageV1().VolumeAttachments().Delete(t.Context(), node, metav1.DeleteOptions{}))
	if status := s.Operator.Wait(t, id).GetStatus(); status.GetState() != sluicev1.State_STATE_SUCCEEDED {
		t.Fatalf("the delete ended as %v", status)
	}

	next := f.Node("next")
	f.StatefulSet("queue", next, 1)
	f.Deployment("files", next, 1, withAttachedVolume(f, next))
	s.Operator.Run(t, harness.Drain(next, &sluicev1.DrainNode{
		ReplaceFirst: true, SkipVolumeWait: true, WaitForWorkloads: true, WorkloadTimeout: durationpb.New(time.Second),
	}))

	// This one stands in where the right to list volumes has been taken away, which test/e2e tries.
	grants := slices.DeleteFunc(granted(t, "--set", "rbac.replaceFirst=true"), func(g grant) bool { return g == grant{"get", "", "persistentvolumes", ""} })
	harness.Await(t, func() error {
		requests := append(s.Agent.Requests(t), standby.Requests(t)...)
		if refused := requests.Where(func(r localcluster.Request) bool { return r.Code == http.StatusForbidden }); len(refused) > 0 {
			t.Fatalf("the agent was refused:\n%v", refused)
		}
		unused := slices.DeleteFunc(slices.Clone(grants), func(g grant) bool {
			if g.Verb == "create" && g.Resource == "configmaps" { // Server-side apply is a patch, which needs this right to create.
				return slices.ContainsFunc(requests.Of("patch", g.Resource), func(r localcluster.Request) bool { return r.Code == http.StatusCreated })
			}
			return slices.ContainsFunc(requests.Of(g.Verb, g.Resource), func(r localcluster.Request) bool {
				return r.Group == g.Group && r.Code < http.StatusMultipleChoices
			})
		})
		if len(unused) > 0 {
			return fmt.Errorf("granted but never used: %q", unused)
		}
		return nil
	})
}

// withAttachedVolume makes a claim whose volume is attached to the node, under the node's name.
func withAttachedVolume(f *harness.Fixture, node string) harness.PodOption {
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	named := metav1.ObjectMeta{Name: node}
	f.Create(&corev1.PersistentVolume{ObjectMeta: named, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "sim", VolumeHandle: node}},
	}})
	f.Create(&corev1.PersistentVolumeClaim{ObjectMeta: named, Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: node, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}})
	f.Create(&storagev1.VolumeAttachment{ObjectMeta: named, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: "sim", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &node},
	}})
	return func(p *corev1.PodTemplateSpec) {
		p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: node},
		}}}
	}
}
