//go:build linux && realnodes

package nodes_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
	"github.com/sluice/sluice/test/nodecluster"
)

const (
	notice = 30 * time.Second
	// spotPolicy lets nothing bypass a PDB or its one place under maxUnavailable, but a drain with a deadline.
	spotPolicy = "{maxFallback: none, minEvictionTimeout: 5m, maxUnavailable: 1, deadlineDrainsPerHour: 5}"
)

func TestASpotNoticeInTheMiddleOfAnOrdinaryDrain(t *testing.T) {
	s := newSpotScene(t)

	earlier, urgent, deadline := s.noticeToSluice()
	toll := s.cutPowerAt(deadline)

	if len(toll.running)+len(toll.cutShort)+len(toll.bypassedEarly) > 0 {
		t.Errorf("want no pod in any of these lists: %+v", toll)
	}
	if got := s.result(earlier); got.GetState() != sluicev1.State_STATE_CANCELED || got.GetReason() != sluicev1.Reason_REASON_SUPERSEDED {
		t.Errorf("the ordinary drain was not superseded: %v", got)
	}
	status := s.result(urgent)
	s.checkSafe(status)
	if counts := status.GetCounts(); counts.GetDeleted() != 2 || counts.GetCutShort() != 0 {
		t.Errorf("want only the two StatefulSets' pods deleted, and none cut short: %v", status)
	}
}

// BenchmarkSpotNotice counts what the same notice costs with each tool.
func BenchmarkSpotNotice(b *testing.B) {
	run := func(name string, start func(*spotScene) (deadline time.Time)) {
		b.Run(name, func(b *testing.B) {
			s := newSpotScene(b)
			toll := s.cutPowerAt(start(s))
			b.Logf("of %d pods: %+v", len(s.pods), toll)
			b.ReportMetric(float64(len(toll.running)), "running-at-deadline")
			b.ReportMetric(float64(len(toll.cutShort)), "cut-short")
			b.ReportMetric(float64(len(toll.bypassedEarly)), "PDB-bypassed-early")
		})
	}
	run("sluice", func(s *spotScene) time.Time {
		_, _, deadline := s.noticeToSluice()
		return deadline
	})
	run("kubectl", func(s *spotScene) time.Time { return s.noticeToKubectl() })
	run("kubectl-disable-eviction", func(s *spotScene) time.Time { return s.noticeToKubectl("--disable-eviction") })
}

// A spotScene has a mixed node. Every container ignores SIGTERM, so how long it lives shows how much grace it got.
type spotScene struct {
	*scene

	pods       []corev1.Pod
	containers map[string]*nodecluster.Container
	underPDB   []string
}

func newSpotScene(t testing.TB) *spotScene {
	t.Helper()
	s := &spotScene{scene: newScene(t), underPDB: []string{"web", "single", "db", "queue"}}
	deaf := func(grace int64) harness.PodOption {
		return func(p *corev1.PodTemplateSpec) {
			nodecluster.WebServer()(p) // With the probe, Ready proves that the program has set up its signal handler.
			nodecluster.IgnoresSIGTERM()(p)
			harness.Grace(grace)(p)
		}
	}
	s.ScheduleOnlyOn(t, s.node.Name)
	job := s.jobThatSurvivesDisruption("batch", deaf(8), harness.Annotation("karpenter.sh/do-not-disrupt", "true"))
	s.Create(job)
	s.Create(s.NewDeployment("web", s.node.Name, 2, deaf(5)))
	s.Create(s.NewDeployment("single", s.node.Name, 1, deaf(2)))
	s.Create(s.NewDeployment("cache", s.node.Name, 1, deaf(15)))
	s.StatefulSet("db", s.node.Name, 1, deaf(20))
	s.StatefulSet("queue", s.node.Name, 1, deaf(10))
	harness.Eventually(t, "seven pods to be Ready", func() bool {
		s.pods = s.PodsOn(s.node.Name)
		return len(s.pods) == 7 && !slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool { return !harness.PodReady(&pod) })
	})
	s.containers = s.scene.containers(s.pods...)
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	for _, app := range s.underPDB[1:] {
		s.Budget(app, app, harness.MinAvailable("1"))
	}
	s.UncordonAll(t)
	return s
}

// noticeToSluice sends the notice once an ordinary drain is under way, and a second node has been cordoned.
func (s *spotScene) noticeToSluice() (earlier, urgent string, deadline time.Time) {
	s.t.Helper()
	s.setPolicy(s.t, spotPolicy)
	s.t.Cleanup(func() { s.setPolicy(cleanupT{s.t}, "{}") })
	earlier = s.action("drain", s.node.Name, "--no-wait").GetId()
	harness.Eventually(s.t, "the ordinary drain to evict", func() bool { return s.Pods("cache")[0].DeletionTimestamp != nil || len(s.Pods("cache")) > 1 })
	s.SetCordon(s.t, s.Nodes[2].Name, true)
	action := s.action("drain", s.node.Name, "--no-wait", "--deadline", notice.String())
	return earlier, action.GetId(), action.GetCreateTime().AsTime().Add(notice)
}

func (s *spotScene) noticeToKubectl(flags ...string) (deadline time.Time) {
	s.SetCordon(s.t, s.Nodes[2].Name, true)
	deadline = time.Now().Add(notice)
	ended := make(chan struct{})
	s.t.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		_, err := s.TryKubectl(cleanupT{s.t}, append([]string{"drain", s.node.Name, "--ignore-daemonsets", "--timeout", notice.String()}, flags...)...)
		s.t.Logf("kubectl succeeded: %t", err == nil)
	}()
	return deadline
}

func (s *spotScene) action(args ...string) *sluicev1.Action {
	s.t.Helper()
	var action sluicev1.Action
	harness.Check(s.t, protojson.Unmarshal([]byte(s.Sluice(s.t, append(args, "-o", "json")...)), &action))
	return &action
}

func (s *spotScene) result(id string) *sluicev1.Status { return s.action("get", id).GetStatus() }

// setPolicy returns once the leading agent has loaded it.
func (s *spotScene) setPolicy(t harness.TB, policy string) {
	t.Helper()
	patch, err := json.Marshal(corev1.ConfigMap{Data: map[string]string{"policy.yaml": policy}})
	harness.Check(t, err)
	s.Kubectl(t, "-n", harness.AgentNamespace, "patch", "configmap", "sluice-agent", "-p", string(patch))
	// A change to a pod has its kubelet update its volumes at once, and not within a minute.
	harness.Eventually(t, "the agent to load its policy", func() bool {
		s.Kubectl(t, "-n", harness.AgentNamespace, "annotate", "pods", "--all", "--overwrite", fmt.Sprint("example.com/touched=", time.Now().UnixNano()))
		return strings.Contains(s.Sluice(t, "nodes", "-o", "json"), "deadlineDrainsLeft") == (policy == spotPolicy)
	})
}

// toll lists the pods that came off badly.
type toll struct {
	// running went down with the machine, and cutShort had less than their grace period, as those did too.
	running, cutShort []string
	// bypassedEarly were deleted past their PDB before their last moment.
	bypassedEarly []string
}

func (s *spotScene) cutPowerAt(deadline time.Time) (result toll) {
	s.t.Helper()
	time.Sleep(time.Until(deadline))
	for _, pod := range s.pods {
		if s.containers[pod.Name].Running() {
			result.running = append(result.running, pod.Name)
		}
	}
	s.node.PowerOff(s.t)

	requests := s.Requests(s.t).Where(func(r localcluster.Request) bool {
		return r.Namespace == s.Namespace && r.Code < http.StatusMultipleChoices && r.Time.Before(deadline) && !strings.Contains(r.URI, "dryRun")
	})
	for _, pod := range s.pods {
		grace := time.Duration(*pod.Spec.TerminationGracePeriodSeconds) * time.Second
		i := slices.IndexFunc(requests, func(r localcluster.Request) bool {
			return r.Name == pod.Name && (r.Target() == "pods/eviction" || r.Verb == "delete" && r.Target() == "pods")
		})
		if i < 0 || s.containers[pod.Name].AwaitEnd(s.t).Sub(requests[i].Time) < grace {
			result.cutShort = append(result.cutShort, pod.Name)
		}
		lastMoment := deadline.Add(-grace - 5*time.Second)
		if i >= 0 && requests[i].Verb == "delete" && slices.Contains(s.underPDB, pod.Labels[harness.AppLabel]) && requests[i].Time.Before(lastMoment) {
			result.bypassedEarly = append(result.bypassedEarly, pod.Name)
		}
	}
	return result
}
