package handlers_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/base/spec"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// listener confirms everything, and keeps the latest report.
type listener struct {
	*wary
	latest atomic.Pointer[v1.Status]
}

func (l *listener) Report(status *v1.Status) { l.latest.Store(status) }

// start runs an action in the background, and returns once it has reported this reason.
func (r *rig) start(ctx context.Context, t *testing.T, s *v1.ActionSpec, reason v1.Reason) (*listener, <-chan *v1.Status) {
	t.Helper()
	session, result := &listener{wary: confirms(99)}, make(chan *v1.Status, 1)
	go func() { result <- r.Handle(ctx, &v1.Lease{ActionId: "a", Spec: s}, session) }()
	harness.Eventually(t, reason.String(), func() bool { return session.latest.Load().GetReason() == reason })
	return session, result
}

func (r *rig) succeed(t *testing.T, id string, s *v1.ActionSpec) *v1.Status {
	t.Helper()
	status := r.Handle(t.Context(), &v1.Lease{ActionId: id, Spec: s}, confirms(99))
	if status.GetState() != v1.State_STATE_SUCCEEDED {
		t.Fatalf("{%v}: got {%v}", s, status)
	}
	return status
}

// late runs a wait whose time is already up.
func (r *rig) late(t *testing.T, s *v1.ActionSpec) *v1.Status {
	return r.Handle(t.Context(), &v1.Lease{ActionId: "late", Spec: s, Age: durationpb.New(2 * time.Hour)}, confirms(0))
}

func (r *rig) changesSince(known ...*v1.NodeState) *v1.ActionSpec {
	s := waitFor("", v1.NodeCondition_NODE_CONDITION_CHANGED)
	wait := s.GetWaitForNodes()
	wait.NodeSelector = harness.PoolLabel + "=" + r.Namespace
	for _, node := range known {
		wait.Known = append(wait.Known, node.GetFingerprint())
	}
	return s
}

func (r *rig) workloadsReady(workloads ...*v1.Workload) *v1.ActionSpec {
	s := waitFor("long-gone", v1.NodeCondition_NODE_CONDITION_WORKLOADS_READY)
	s.GetWaitForNodes().Workloads = workloads
	return s
}

// follow asks for changes again after each answer, as a rollout does, and returns the nodes as it knows them.
func (r *rig) follow(ctx context.Context, t *testing.T, running *sync.WaitGroup) (node func(name string) *v1.NodeState) {
	var latest atomic.Pointer[[]*v1.NodeState]
	latest.Store(new([]*v1.NodeState))
	running.Go(func() {
		for {
			known := slices.Clone(*latest.Load())
			s := r.changesSince(known...)
			status := r.Handle(ctx, &v1.Lease{ActionId: "follow", Spec: s}, confirms(0))
			if ctx.Err() != nil {
				return
			}
			changes := status.GetNodeChanges()
			if !spec.Answers(s, status) || status.GetNodeUid() != "" || len(changes.GetNodes())+len(changes.GetOutdated()) == 0 {
				t.Errorf("got {%v}", status)
				return
			}
			known = slices.DeleteFunc(known, func(n *v1.NodeState) bool { return slices.Contains(changes.GetOutdated(), n.GetFingerprint()) })
			latest.Store(new(append(known, changes.GetNodes()...)))
			time.Sleep(20 * time.Millisecond) // The way to the backend and back, during which no wait is open.
		}
	})
	return func(name string) *v1.NodeState {
		for _, node := range *latest.Load() {
			if node.GetName() == name {
				return node
			}
		}
		return nil
	}
}

func TestWaitsForChangesFollowAPoolOnOneListAndThenLetGo(t *testing.T) {
	t.Parallel()
	var watches atomic.Int32
	identity := harness.SharedCluster(t).AgentIdentity(t, true)
	config := rest.CopyConfig(identity.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return interceptor{next, func(request *http.Request) bool {
			if request.URL.Query().Has("watch") {
				watches.Add(1)
				context.AfterFunc(request.Context(), func() { watches.Add(-1) })
			}
			return true
		}}
	})
	limited := policy.Default()
	limited.MaxUnavailable = &policy.Limit{Value: 100, Percent: true} // So that the gate needs all nodes.
	r := newRig(t, handlers.Options{Config: config, Policy: func() policy.Policy { return limited }})
	r.Deployment("web", r.node, 1)
	var running sync.WaitGroup
	defer running.Wait()
	following, stop := context.WithCancel(t.Context())
	defer stop()
	node := r.follow(following, t, &running)
	harness.Eventually(t, "the first answer", func() bool { return node(r.node).GetReady() })
	run := func(id string, s *v1.ActionSpec, action string) {
		s.NodeUid = node(r.node).GetUid()
		r.succeed(t, id, s)
		harness.Eventually(t, "news of "+id, func() bool { return node(r.node).GetActionId() == action })
	}

	run("taint", harness.Taint(r.node, &v1.TaintNode{Add: []*v1.Taint{{Key: "a", Effect: "PreferNoSchedule"}}}), "")
	run("drain", harness.Drain(r.node, &v1.DrainNode{ListWorkloads: true}), "drain")
	run("uncordon", harness.Uncordon(r.node, &v1.UncordonNode{}), "")
	joined := r.Node("joined") // This ends a wait while no other action holds the watches.
	harness.Eventually(t, "news of the new node", func() bool { return node(joined) != nil })
	run("delete", harness.Delete(r.node, &v1.DeleteNode{Drain: &v1.DrainNode{}}), "")
	harness.Eventually(t, "news that the node is gone", func() bool { return node(r.node) == nil })
	harness.Eventually(t, "an empty answer at the timeout", func() bool {
		s := r.changesSince(node(joined), node(r.Namespace+"-spare"))
		status := r.late(t, s)
		return spec.Answers(s, status) && proto.Size(status.GetNodeChanges()) == 0
	})
	stop()

	lists := map[string]int{}
	for _, q := range r.cluster.Requests(t).By(identity) {
		// Lists of one node, or of its pods, do not grow with the cluster.
		if q.Verb == "list" && !strings.Contains(q.URI, r.node) {
			if lists[q.URI]++; lists[q.URI] == 2 {
				t.Errorf("more than one list of %s", q.URI)
			}
		}
	}
	if len(lists) < 4 {
		t.Errorf("want the pool, all nodes, the PDBs and the VolumeAttachments among %v", lists)
	}
	harness.Eventually(t, "every watch to end", func() bool { return watches.Load() == 0 })
}

func TestACallerThatKnowsNothingIsToldAtOnceThatNoNodeMatches(t *testing.T) {
	t.Parallel()
	r := newRig(t, handlers.Options{})
	s := r.changesSince()
	s.GetWaitForNodes().NodeSelector = "no=such"
	if status := r.succeed(t, "a", s); !spec.Answers(s, status) || proto.Size(status.GetNodeChanges()) > 0 {
		t.Errorf("got {%v}", status)
	}
}

func TestAWaitForChangesDoesNotAnswerFromAFailedWatch(t *testing.T) {
	t.Parallel()
	var lists atomic.Int32
	r := newInterceptedRig(t, func(request *http.Request) bool { return !request.URL.Query().Has("watch") && lists.Add(1) == 1 })
	r.late(t, r.changesSince())
	harness.Eventually(t, "the watch to try a second list", func() bool { return lists.Load() > 1 })

	if status := r.late(t, r.changesSince()); status.GetState() != v1.State_STATE_FAILED || status.GetNodeChanges() != nil {
		t.Errorf("got {%v}", status)
	}
}

func TestWorkloadsThatADrainListedAreWaitedForLater(t *testing.T) {
	t.Parallel()
	r := newRig(t, handlers.Options{})
	r.Deployment("web", r.node, 2)
	r.Deployment("gone", r.node, 1)
	client := r.cluster.Client
	_, err := client.CoreV1().Nodes().Patch(t.Context(), r.Namespace+"-spare", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	harness.Check(t, err)

	drained := r.succeed(t, "drain", harness.Drain(r.node, &v1.DrainNode{ListWorkloads: true}))
	listed := drained.GetWorkloads()
	if !drained.GetSafeToPowerOff() || len(listed) != 2 || listed[1].GetName() != "web" || listed[1].GetReadyWanted() != 2 {
		t.Fatalf("got {%v}", drained)
	}
	wait := r.workloadsReady(listed...)
	wait.NodeName = r.node
	_, result := r.start(t.Context(), t, wait, v1.Reason_REASON_UNSCHEDULABLE)
	harness.Check(t, client.AppsV1().Deployments(r.Namespace).Delete(t.Context(), "gone", metav1.DeleteOptions{}))
	if status := r.late(t, r.workloadsReady(listed[0])); status.GetState() != v1.State_STATE_SUCCEEDED {
		t.Errorf("for a deleted Deployment, got {%v}", status)
	}
	harness.Eventually(t, "a timeout with the scheduler's reason", func() bool {
		status := r.late(t, wait)
		return status.GetState() == v1.State_STATE_FAILED && status.GetReason() == v1.Reason_REASON_UNSCHEDULABLE &&
			strings.Contains(status.GetMessage(), "/web has 0 of 2 pods Ready") && strings.Contains(status.GetMessage(), "nodes are available")
	})
	// The pods can only come back to the node that was drained.
	r.succeed(t, "uncordon", harness.Uncordon(r.node, &v1.UncordonNode{}))

	if status := <-result; status.GetState() != v1.State_STATE_SUCCEEDED || status.GetWorkloads()[1].GetReady() != 2 || status.GetUnschedulable() != nil {
		t.Errorf("got {%v}", status)
	}
	for text, workload := range map[string]*v1.Workload{
		"more workloads than": {},
		"has 0 of 1 pods":     {Namespace: r.Namespace, Kind: "Custom", Name: "web", ReadyWanted: 1},
	} {
		if status := r.late(t, r.workloadsReady(workload)); status.GetReason() != v1.Reason_REASON_WORKLOAD_NOT_READY || !strings.Contains(status.GetMessage(), text) {
			t.Errorf("got {%v}", status)
		}
	}
}

func TestTheResultOfAResumedDrainHasItsWorkloadsHoweverItEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		drain *v1.DrainNode
		// uncordon lifts the cordon just before the next attempt's first plan.
		uncordon      bool
		confirmations int
		want          v1.State
	}{
		"listed":     {&v1.DrainNode{ListWorkloads: true}, false, 99, v1.State_STATE_SUCCEEDED},
		"waited for": {&v1.DrainNode{WaitForWorkloads: true}, false, 99, v1.State_STATE_SUCCEEDED},
		"canceled":   {&v1.DrainNode{ListWorkloads: true}, false, 0, v1.State_STATE_CANCELED},
		"uncordoned": {&v1.DrainNode{ListWorkloads: true}, true, 99, v1.State_STATE_FAILED},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var r *rig
			var armed atomic.Bool
			r = newInterceptedRig(t, func(request *http.Request) bool {
				if request.URL.Path == "/api/v1/nodes" && request.URL.Query().Has("fieldSelector") && armed.Swap(false) {
					_, err := r.cluster.Client.CoreV1().Nodes().Patch(t.Context(), r.node, types.MergePatchType, []byte(`{"spec":{"unschedulable":null}}`), metav1.PatchOptions{})
					return err == nil
				}
				return true
			})
			r.Deployment("web", r.node, 1)
			r.Budget("web", "web", harness.MinAvailable("1"))
			lease, lose := context.WithCancel(t.Context())
			defer lose()
			drain := harness.Drain(r.node, c.drain)
			session, result := r.start(lease, t, drain, v1.Reason_REASON_DISRUPTION_BUDGET)
			lose()
			<-result
			harness.Check(t, r.cluster.Client.PolicyV1().PodDisruptionBudgets(r.Namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}))
			armed.Store(c.uncordon)

			status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: drain, LastStatus: session.latest.Load()}, confirms(c.confirmations))

			if listed := status.GetWorkloads(); status.GetState() != c.want || len(listed) != 1 || listed[0].GetReadyWanted() != 1 {
				t.Errorf("got {%v}", status)
			}
		})
	}
}
