package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

const (
	succeeded = v1.State_STATE_SUCCEEDED
	skipped   = v1.State_STATE_SKIPPED
	failed    = v1.State_STATE_FAILED
	canceled  = v1.State_STATE_CANCELED
	noReason  = v1.Reason_REASON_UNSPECIFIED

	// forever is how long a pod takes that must not start or stop by itself during a test.
	forever = time.Hour

	recordKey = "sluice/record"
)

// scene is a node to act on and a spare one, in a corner of a cluster.
type scene struct {
	*harness.Fixture
	*harness.Stack
	t           *testing.T
	client      kubernetes.Interface
	node, spare string
}

// newScene shares the cluster, the server and the agent with other tests.
func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return sceneOn(t, harness.Shared(t))
}

// newSceneWith has a server and an agent of its own.
func newSceneWith(t *testing.T, options harness.AgentOptions) *scene {
	t.Helper()
	t.Parallel()
	return sceneOn(t, harness.StartStack(t, harness.SharedCluster(t), options))
}

func sceneOn(t *testing.T, stack *harness.Stack) *scene {
	t.Helper()
	f := harness.NewFixture(t, stack.Cluster)
	return &scene{Fixture: f, Stack: stack, t: t, client: stack.Cluster.Client, node: f.Node("old"), spare: f.Node("spare")}
}

func seconds(n float64) *durationpb.Duration {
	return durationpb.New(time.Duration(n * float64(time.Second)))
}

func (s *scene) start(spec *v1.ActionSpec) string {
	s.t.Helper()
	return s.Operator.Create(s.t, spec).GetId()
}

func (s *scene) startDrain(d *v1.DrainNode) string { return s.start(harness.Drain(s.node, d)) }

// result waits for the action to end, and insists on how.
func (s *scene) result(id string, state v1.State, reason v1.Reason) *v1.Status {
	s.t.Helper()
	status := s.Operator.Wait(s.t, id).GetStatus()
	if status.GetState() != state || status.GetReason() != reason {
		s.t.Fatalf("want %s, %s; got:\n%s", state, reason, prototext.Format(status))
	}
	if status.GetSafeToPowerOff() && state != succeeded {
		s.t.Fatalf("safe to power off, though %s", state)
	}
	return status
}

func (s *scene) run(spec *v1.ActionSpec, state v1.State, reason v1.Reason) *v1.Status {
	s.t.Helper()
	return s.result(s.start(spec), state, reason)
}

func (s *scene) drain(d *v1.DrainNode, state v1.State, reason v1.Reason) *v1.Status {
	s.t.Helper()
	return s.result(s.startDrain(d), state, reason)
}

// emptied waits for a success after which the machine may be switched off, and checks that it may.
func (s *scene) emptied(id string, want *v1.PodCounts) *v1.Status {
	s.t.Helper()
	status := s.result(id, succeeded, noReason)
	if !status.GetSafeToPowerOff() {
		s.t.Errorf("not safe to power off:\n%s", prototext.Format(status))
	}
	if pods := s.PodsOn(s.node); len(pods) > int(want.GetLeft()) {
		s.t.Errorf("%d pods are still on the node, such as %s", len(pods), pods[0].Name)
	}
	s.wantCounts(status, want)
	return status
}

func (s *scene) cancel(id string) *v1.Status {
	s.t.Helper()
	s.Operator.Cancel(s.t, id)
	return s.result(id, canceled, noReason)
}

func (s *scene) wantCounts(status *v1.Status, want *v1.PodCounts) {
	s.t.Helper()
	if !proto.Equal(status.GetCounts(), want) {
		s.t.Errorf("want counts {%v}; got:\n%s", want, prototext.Format(status))
	}
}

// reportOf finds the first pod whose name starts with prefix, or nil.
func reportOf(status *v1.Status, prefix string) *v1.PodReport {
	for _, report := range status.GetPods() {
		if strings.HasPrefix(report.GetName(), prefix) {
			return report
		}
	}
	return nil
}

func (s *scene) wantPod(status *v1.Status, prefix string, outcome v1.Outcome, reason v1.Reason, blockedBy ...string) *v1.PodReport {
	s.t.Helper()
	report := reportOf(status, prefix)
	if report.GetOutcome() != outcome || report.GetReason() != reason || !slices.Equal(report.GetBlockedBy(), blockedBy) {
		s.t.Errorf("want pod %s %s, %s, by %v; got {%v}", prefix, outcome, reason, blockedBy, report)
	}
	return report
}

// held waits until the live status gives this reason for a pod.
func (s *scene) held(id, prefix string, reason v1.Reason) *v1.Status {
	s.t.Helper()
	return s.Operator.WaitFor(s.t, id, prefix+" to be held as "+reason.String(), func(status *v1.Status) bool {
		return reportOf(status, prefix).GetReason() == reason
	}).GetStatus()
}

func (s *scene) waitsAs(id string, reason v1.Reason) *v1.Status {
	s.t.Helper()
	return s.Operator.WaitFor(s.t, id, reason.String(), func(status *v1.Status) bool { return status.GetReason() == reason }).GetStatus()
}

func (s *scene) wantText(text string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.t.Errorf("%q is missing from %q", part, text)
		}
	}
}

func (s *scene) wantWarning(status *v1.Status, parts ...string) {
	s.t.Helper()
	if !hasWarning(status, parts...) {
		s.t.Errorf("no warning has %q: %q", parts, status.GetWarnings())
	}
}

func hasWarning(status *v1.Status, parts ...string) bool {
	return slices.ContainsFunc(status.GetWarnings(), func(warning string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(warning, part) })
	})
}

func (s *scene) wantCordoned(want bool) {
	s.t.Helper()
	if got := s.GetNode(s.node).Spec.Unschedulable; got != want {
		s.t.Errorf("cordoned is %t, want %t", got, want)
	}
}

// requests returns what the agent has asked about this scene's nodes and namespace.
func (s *scene) requests() localcluster.Requests {
	s.t.Helper()
	return s.Agent.Requests(s.t).Where(func(r localcluster.Request) bool {
		return r.Namespace == s.Namespace || r.Resource == "nodes" && strings.HasPrefix(r.Name, s.Namespace+"-")
	})
}

// ownWrites returns every write of the scene's own agent, but for its sweeper's to other scenes' pods.
func (s *scene) ownWrites() localcluster.Requests {
	s.t.Helper()
	return s.Agent.Requests(s.t).Writes().Where(func(r localcluster.Request) bool {
		return r.Namespace == "" || r.Namespace == metav1.NamespaceDefault || r.Namespace == s.Namespace
	})
}

func about(requests localcluster.Requests, prefix string) localcluster.Requests {
	return requests.Where(func(r localcluster.Request) bool { return strings.HasPrefix(r.Name, prefix) })
}

func (s *scene) evictions(prefix string) localcluster.Requests {
	return about(s.requests().Of("create", "pods/eviction"), prefix)
}

func (s *scene) deletes(prefix string) localcluster.Requests {
	return about(s.requests().Of("delete", "pods"), prefix)
}

func (s *scene) wantNone(what string, requests localcluster.Requests) {
	s.t.Helper()
	if len(requests) > 0 {
		s.t.Errorf("want no %s; got:\n%s", what, requests)
	}
}

func (s *scene) wantNoWrites() {
	s.t.Helper()
	s.wantNone("writes", s.requests().Writes())
}

// stopped returns the request by which the kubelet reported a pod gone.
func (s *scene) stopped(pod string) localcluster.Request {
	s.t.Helper()
	return s.deletedBy("kwok", pod)
}

// deletedBy returns a user's first request to delete a pod, and insists that there is one.
func (s *scene) deletedBy(user, pod string) localcluster.Request {
	s.t.Helper()
	requests := s.Cluster.Requests(s.t).Of("delete", "pods").Where(func(r localcluster.Request) bool {
		return r.User == user && r.Namespace == s.Namespace && r.Name == pod
	})
	if len(requests) == 0 {
		s.t.Fatalf("%s never deleted pod %s", user, pod)
	}
	return requests[0]
}

// optionsOf reads the DeleteOptions of an eviction or a delete.
func (s *scene) optionsOf(r localcluster.Request) metav1.DeleteOptions {
	s.t.Helper()
	var body struct {
		metav1.DeleteOptions
		Nested *metav1.DeleteOptions `json:"deleteOptions"`
	}
	harness.Check(s.t, json.Unmarshal(r.Body, &body))
	if body.Nested != nil {
		return *body.Nested
	}
	return body.DeleteOptions
}

func (s *scene) patchNode(name, patch string) {
	s.t.Helper()
	_, err := s.client.CoreV1().Nodes().Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Check(s.t, err)
}

func (s *scene) adminCordons()   { s.patchNode(s.node, `{"spec":{"unschedulable":true}}`) }
func (s *scene) adminUncordons() { s.patchNode(s.node, `{"spec":{"unschedulable":null}}`) }

func (s *scene) patchPod(name, patch string, subresource ...string) {
	s.t.Helper()
	_, err := s.client.CoreV1().Pods(s.Namespace).Patch(s.t.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	harness.Check(s.t, err)
}

func (s *scene) finish(pod string) { s.patchPod(pod, `{"status":{"phase":"Succeeded"}}`, "status") }

// stop plays the kubelet of a pod that would take forever.
func (s *scene) stop(pod string) {
	s.t.Helper()
	harness.Check(s.t, s.client.CoreV1().Pods(s.Namespace).Delete(s.t.Context(), pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

func (s *scene) deleteBudget(name string) {
	s.t.Helper()
	harness.Check(s.t, s.client.PolicyV1().PodDisruptionBudgets(s.Namespace).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

// blocker is a one-replica Deployment on the node under a budget of the same name that never opens.
func (s *scene) blocker(app string, options ...harness.PodOption) corev1.Pod {
	s.t.Helper()
	pod := s.Deployment(app, s.node, 1, options...)[0]
	s.Budget(app, app, harness.MinAvailable("1"))
	return pod
}

// replaceNode deletes the node and registers another under its name.
func (s *scene) replaceNode() {
	s.t.Helper()
	harness.Check(s.t, s.client.CoreV1().Nodes().Delete(s.t.Context(), s.node, metav1.DeleteOptions{}))
	s.Node("old")
}

// eventsOn waits for events with these reasons on an object, and returns their messages.
func (s *scene) eventsOn(name string, reasons ...string) (messages string) {
	s.t.Helper()
	harness.Eventually(s.t, "events "+strings.Join(reasons, ", ")+" on "+name, func() bool {
		events, err := s.client.CoreV1().Events("").List(s.t.Context(), metav1.ListOptions{FieldSelector: "source=sluice,involvedObject.name=" + name})
		harness.Check(s.t, err)
		missing := slices.Clone(reasons)
		for _, event := range events.Items {
			missing = slices.DeleteFunc(missing, func(reason string) bool { return reason == event.Reason })
			messages += event.Message + "\n"
		}
		return len(missing) == 0
	})
	return messages
}

func emptyDir(p *corev1.PodTemplateSpec) {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
}

func toleratesAll(p *corev1.PodTemplateSpec) {
	p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func critical(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-cluster-critical" }

func finalizer(name string) harness.PodOption {
	return func(p *corev1.PodTemplateSpec) { p.Finalizers = []string{name} }
}

func (s *scene) mirrorPod(name string) {
	s.t.Helper()
	s.Pod(name, s.node, harness.Annotation(corev1.MirrorPodAnnotationKey, "x"))
}
