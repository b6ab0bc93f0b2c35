package e2e

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func dry(spec *v1.ActionSpec) *v1.ActionSpec {
	spec = proto.CloneOf(spec)
	spec.DryRun = true
	return spec
}

func TestADryRunSaysWhatTheDrainThenDoes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		drain  *v1.DrainNode
		state  v1.State
		reason v1.Reason
		want   map[v1.Outcome]int
	}{
		"with no fallback": {
			&v1.DrainNode{EvictionTimeout: seconds(10)}, failed, v1.Reason_REASON_OVERLAPPING_BUDGETS,
			map[v1.Outcome]int{v1.Outcome_OUTCOME_EVICTED: 2, v1.Outcome_OUTCOME_WAITING: 3, v1.Outcome_OUTCOME_BLOCKED: 2, v1.Outcome_OUTCOME_LOST: 2, v1.Outcome_OUTCOME_LEFT: 3},
		},
		"with a fallback and replace-first": {
			&v1.DrainNode{EvictionTimeout: seconds(10), Fallback: v1.Fallback_FALLBACK_DELETE, ReplaceFirst: true}, succeeded, noReason,
			map[v1.Outcome]int{v1.Outcome_OUTCOME_EVICTED: 4, v1.Outcome_OUTCOME_WAITING: 1, v1.Outcome_OUTCOME_DELETED: 2, v1.Outcome_OUTCOME_LOST: 2, v1.Outcome_OUTCOME_LEFT: 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Deployment("free", s.node, 1)
			s.StatefulSet("rolling", s.node, 2)
			s.Budget("rolling", "rolling", harness.MaxUnavailable("1"))
			s.blocker("single")
			s.StatefulSet("both", s.node, 1)
			s.Budget("one", "both", harness.MaxUnavailable("1"))
			s.Budget("two", "both", harness.MaxUnavailable("1"))
			s.Pod("bare", s.node)
			s.StatefulSet("cache", s.node, 1, emptyDir)
			s.StatefulSet("dns", s.node, 1, critical)
			s.Pod("job", s.node, harness.Annotation("sluice/drain", "wait"))
			s.Pod("stays", s.node, harness.Annotation("sluice/drain", "skip"))
			s.DaemonSet("daemon", s.node)
			s.mirrorPod("static")

			forecast := s.run(dry(harness.Drain(s.node, c.drain)), c.state, c.reason)
			s.wantNoWrites()
			actual := s.drain(c.drain, c.state, c.reason)

			got := map[v1.Outcome]int{}
			for _, said := range forecast.GetPods() {
				got[said.GetOutcome()]++
				did := reportOf(actual, said.GetName())
				if said.GetNextOutcome() == v1.Outcome_OUTCOME_EVICTED {
					said = &v1.PodReport{Outcome: said.GetNextOutcome()}
				}
				if said.GetOutcome() != did.GetOutcome() || said.GetReason() != did.GetReason() {
					t.Errorf("the dry run said {%v}, and the drain {%v}", said, did)
				}
			}
			if fmt.Sprint(got) != fmt.Sprint(c.want) {
				t.Errorf("want %v, got %v", c.want, got)
			}
			s.wantCounts(actual, forecast.GetCounts())
		})
	}
}

func TestADryRunOfAnyKindWritesNothingAndIsNeverSafe(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.Deployment("web", s.node, 1)
	s.adminCordons()
	specs := append(everyKind(s.node),
		harness.Delete(s.node, &v1.DeleteNode{Drain: &v1.DrainNode{ReplaceFirst: true, LoadBalancerHold: seconds(60)}}),
		harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector, MaxUnavailable: "100%"}))

	for _, spec := range specs {
		status := s.run(dry(spec), succeeded, noReason)
		s.wantText(status.GetMessage(), "dry run")
		if status.GetSafeToPowerOff() || len(status.GetNodes()) > 0 && status.GetNodes()[0].GetSafeToPowerOff() {
			t.Errorf("got %v", status)
		}
	}
	s.run(dry(harness.Delete(s.node, &v1.DeleteNode{})), failed, v1.Reason_REASON_NODE_NOT_EMPTY)

	s.wantNone("writes, not even events", s.ownWrites())
}

func TestADryRunWarnsOfAnOutage(t *testing.T) {
	s := newScene(t)
	s.Deployment("spread", s.node, 1)
	s.Deployment("alone", s.node, 2)
	s.Deployment("guarded", s.node, 2)
	s.Budget("guarded", "guarded", harness.MaxUnavailable("1"))
	s.scaleOntoSpare("spread")
	const outage = "no ready replica"

	status := s.run(dry(harness.Drain(s.node, &v1.DrainNode{})), succeeded, noReason)
	if s.wantWarning(status, "alone", outage); len(status.GetWarnings()) != 1 {
		t.Errorf("got %q", status.GetWarnings())
	}
	if status = s.run(dry(harness.Drain(s.node, &v1.DrainNode{ReplaceFirst: true})), succeeded, noReason); hasWarning(status, outage) {
		t.Errorf("got %q", status.GetWarnings())
	}
}

func TestADryRunWarnsOfPodsThatNoOtherNodeCanTake(t *testing.T) {
	s := newScene(t)
	const gpu = "example.com/gpu"
	s.patchNode(s.spare, `{"spec":{"taints":[{"key":"reserved","effect":"NoSchedule"}]}}`)
	for node, count := range map[string]string{s.node: "2", s.spare: "1"} {
		_, err := s.client.CoreV1().Nodes().PatchStatus(t.Context(), node,
			fmt.Appendf(nil, `{"status":{"capacity":{%q:%q},"allocatable":{%[1]q:%[2]q}}}`, gpu, count))
		harness.Check(t, err)
	}
	tolerant := func(p *corev1.PodTemplateSpec) {
		p.Spec.Tolerations = []corev1.Toleration{{Key: "reserved", Operator: corev1.TolerationOpExists}}
	}
	_, mountsLocal := s.volume("local", func(v *corev1.PersistentVolumeSpec) {
		v.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{s.node}}},
		}}}}
	})
	s.Pod("rival", s.spare)
	s.StatefulSet("fits", s.node, 1, tolerant)
	s.StatefulSet("by-taint", s.node, 1)
	s.StatefulSet("by-selector", s.node, 1, tolerant, s.onlyFits(s.node))
	s.StatefulSet("by-volume", s.node, 1, tolerant, mountsLocal)
	s.StatefulSet("by-affinity", s.node, 1, tolerant, func(p *corev1.PodTemplateSpec) {
		p.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{harness.AppLabel: "rival"}}, TopologyKey: corev1.LabelHostname,
		}}}
	})
	s.StatefulSet("by-room", s.node, 2, tolerant, func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{gpu: resource.MustParse("1")}
	})

	status := s.run(dry(harness.Drain(s.node, &v1.DrainNode{})), succeeded, noReason)

	const nowhere = "no other node can take it"
	s.wantWarning(status, nowhere, "by-taint", "tainted with reserved")
	s.wantWarning(status, nowhere, "by-selector", "node selector")
	s.wantWarning(status, nowhere, "by-volume", "out of reach")
	s.wantWarning(status, nowhere, "by-affinity", "anti-affinity")
	s.wantWarning(status, nowhere, "by-room-1", gpu)
	if hasWarning(status, nowhere, "/fits") || hasWarning(status, nowhere, "by-room-0") {
		t.Errorf("got %q", status.GetWarnings())
	}
}

func TestADryRunEndsAsTheDrainDoes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setUp  func(*scene)
		drain  *v1.DrainNode
		state  v1.State
		reason v1.Reason
	}{
		"a pod is stuck on a finalizer": {
			func(s *scene) { s.stop(s.Pod("stuck", s.node, finalizer("example.com/hold")).Name) },
			&v1.DrainNode{EvictionTimeout: seconds(1)}, failed, v1.Reason_REASON_FINALIZER,
		},
		"a dead node's pod is given up on": {
			func(s *scene) { s.Pod("app", s.node, harness.Grace(1)); s.KillKubelet(s.node) },
			&v1.DrainNode{SkipWaitForDeleteTimeout: seconds(1)}, succeeded, noReason,
		},
		"a replacement has nowhere to go": {
			func(s *scene) { s.Deployment("web", s.node, 1, s.onlyFits(s.node)) },
			&v1.DrainNode{EvictionTimeout: seconds(2), ReplaceFirst: true}, failed, v1.Reason_REASON_REPLACEMENT,
		},
		"a budget cannot recover": {
			func(s *scene) {
				s.Deployment("web", s.node, 2, s.onlyFits(s.node))
				s.Budget("web", "web", harness.MaxUnavailable("1"))
			},
			&v1.DrainNode{EvictionTimeout: seconds(4)}, failed, v1.Reason_REASON_DISRUPTION_BUDGET,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			c.setUp(s)

			s.run(dry(harness.Drain(s.node, c.drain)), c.state, c.reason)
			s.drain(c.drain, c.state, c.reason)
		})
	}
}

func TestAPoolsDryRunKnowsThatItsNodesGoTogether(t *testing.T) {
	s := alone(t, "")
	s.Deployment("web", s.node, 1)
	s.scaleOntoSpare("web")
	s.adminUncordons()

	status := s.run(dry(harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector, MaxUnavailable: "100%"})), succeeded, noReason)

	s.wantWarning(status, "no ready replica")
	s.wantWarning(status, "no other node can take it")
}
