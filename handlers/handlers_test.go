package handlers_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/durationpb"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// These tests play the backend themselves, to send and withhold what the bundled server never would.

// rig is handlers at work on a node of the local cluster.
type rig struct {
	*harness.Fixture
	*handlers.Handlers
	cluster  *harness.Cluster
	identity localcluster.Identity
	node     string
}

func newRig(t *testing.T, options handlers.Options) *rig {
	t.Helper()
	cluster := harness.SharedCluster(t)
	r := &rig{Fixture: harness.NewFixture(t, cluster), cluster: cluster, identity: cluster.AgentIdentity(t, true)}
	r.node = r.Node("old")
	r.Node("spare")
	if options.Config == nil {
		options.Config = r.identity.Config
	}
	var err error
	r.Handlers, err = handlers.New(options)
	harness.Check(t, err)
	return r
}

func (r *rig) writes(t *testing.T) localcluster.Requests {
	return r.cluster.Requests(t).By(r.identity).Writes().Where(func(q localcluster.Request) bool { return q.Resource != "events" })
}

// wary answers CONTINUE only so many times, and then CANCEL.
type wary struct {
	unattended
	left     int
	canceled chan struct{}
}

func (w *wary) Report(*v1.Status)         {}
func (w *wary) Canceled() <-chan struct{} { return w.canceled }
func (w *wary) Confirm(context.Context, *v1.Status) error {
	if w.left--; w.left >= 0 {
		return nil
	}
	close(w.canceled)
	return errors.New("canceled")
}

func confirms(times int) *wary { return &wary{left: times, canceled: make(chan struct{})} }

func TestEachIrreversibleStepNeedsAFreshConfirmation(t *testing.T) {
	short := durationpb.New(200 * time.Millisecond)
	force := &v1.DrainNode{EvictionTimeout: short, DeleteTimeout: short, Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}
	for name, c := range map[string]struct {
		spec          func(node string) *v1.ActionSpec
		confirmations int
		wantDeletes   int
	}{
		"the start of a drain": {func(n string) *v1.ActionSpec { return harness.Drain(n, force) }, 0, 0},
		"the fallback":         {func(n string) *v1.ActionSpec { return harness.Drain(n, force) }, 1, 0},
		"zero grace":           {func(n string) *v1.ActionSpec { return harness.Drain(n, force) }, 2, 1},
		"the delete of a node": {func(n string) *v1.ActionSpec { return harness.Delete(n, &v1.DeleteNode{AllowRunningPods: true}) }, 1, 0},
		"a taint": {func(n string) *v1.ActionSpec {
			return harness.Taint(n, &v1.TaintNode{Add: []*v1.Taint{{Key: "a", Effect: "NoExecute"}}})
		}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, handlers.Options{})
			r.Deployment("db", r.node, 1, harness.StopsIn(time.Hour))
			r.Budget("db", "db", harness.MinAvailable("1"))

			status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: c.spec(r.node)}, confirms(c.confirmations))

			writes := r.writes(t)
			deletes := writes.Where(func(q localcluster.Request) bool { return q.Verb == "delete" })
			if status.GetState() != v1.State_STATE_CANCELED || r.GetNode(r.node).Spec.Unschedulable ||
				len(deletes) != c.wantDeletes || c.confirmations == 0 && len(writes) > 0 {
				t.Errorf("got {%v} after:\n%s", status, writes)
			}
		})
	}
}

func TestALeaseIsNotTakenOnTrust(t *testing.T) {
	r := newRig(t, handlers.Options{})
	drain := harness.Drain(r.node, &v1.DrainNode{})
	for name, c := range map[string]struct {
		lease *v1.Lease
		want  v1.Reason
	}{
		"no spec":                      {&v1.Lease{ActionId: "a"}, v1.Reason_REASON_INVALID_SPEC},
		"no id":                        {&v1.Lease{Spec: drain}, v1.Reason_REASON_INVALID_SPEC},
		"a zero timeout":               {&v1.Lease{ActionId: "a", Spec: harness.Drain(r.node, &v1.DrainNode{EvictionTimeout: durationpb.New(0)})}, v1.Reason_REASON_INVALID_SPEC},
		"a later fallback":             {&v1.Lease{ActionId: "a", Spec: harness.Drain(r.node, &v1.DrainNode{Fallback: 4})}, v1.Reason_REASON_UNSUPPORTED},
		"a node made after the action": {&v1.Lease{ActionId: "a", Spec: drain, Age: durationpb.New(time.Hour)}, v1.Reason_REASON_NODE_REPLACED},
		"another node than last time":  {&v1.Lease{ActionId: "a", Spec: drain, LastStatus: &v1.Status{NodeUid: "earlier"}}, v1.Reason_REASON_NODE_REPLACED},
	} {
		if status := r.Handle(t.Context(), c.lease, confirms(9)); status.GetReason() != c.want {
			t.Errorf("%s: got %v", name, status)
		}
	}
	if writes := r.writes(t); len(writes) > 0 {
		t.Errorf("got:\n%s", writes)
	}

	// A UID says which node is meant, however old the action is.
	drain.NodeUid = string(r.GetNode(r.node).UID)
	if status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: drain, Age: durationpb.New(time.Hour)}, confirms(9)); !status.GetSafeToPowerOff() {
		t.Errorf("got %v", status)
	}
}

func TestAnActionThatFindsNoRoomInTimeExpires(t *testing.T) {
	paused := policy.Default()
	paused.Paused = true
	r := newRig(t, handlers.Options{Policy: func() policy.Policy { return paused }})

	status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: harness.Drain(r.node, &v1.DrainNode{}), StartWithin: durationpb.New(time.Second)}, confirms(0))

	if status.GetState() != v1.State_STATE_EXPIRED || status.GetReason() != v1.Reason_REASON_NO_ROOM || len(r.writes(t)) > 0 {
		t.Errorf("got %v", status)
	}
}

func TestAMissingRightIsNamedAndIsNoRefusal(t *testing.T) {
	cluster := harness.SharedCluster(t)
	for _, lacking := range []string{"create pods/eviction", "watch pods", "list poddisruptionbudgets", "patch nodes"} {
		t.Run(lacking, func(t *testing.T) {
			t.Parallel() // Each is retried for a while first.
			name := strings.NewReplacer(" ", "-", "/", "-").Replace("without-" + lacking)
			role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}
			for _, right := range handlers.Rights() {
				if resource := strings.TrimSuffix(right.Resource+"/"+right.Subresource, "/"); right.Verb+" "+resource != lacking {
					role.Rules = append(role.Rules, rbacv1.PolicyRule{Verbs: []string{right.Verb}, APIGroups: []string{right.Group}, Resources: []string{resource}})
				}
			}
			identity, err := cluster.ServiceAccount(t.Context(), metav1.NamespaceDefault, name)
			harness.Check(t, err)
			cluster.Grant(t, identity, role)
			r := newRig(t, handlers.Options{Config: identity.Config})
			r.identity = identity
			r.Pod("app", r.node, harness.StopsIn(time.Hour))

			spec := harness.Drain(r.node, &v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})
			status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: spec}, confirms(9))

			if status.GetReason() != v1.Reason_REASON_FORBIDDEN || !strings.Contains(status.GetMessage(), lacking) ||
				!strings.Contains(status.GetMessage(), "rbac.create") || len(r.writes(t).Of("delete", "pods")) > 0 {
				t.Errorf("got %v", status)
			}
		})
	}
}

func TestWhenTheLeaseEndsTheNodeIsLeftAsItIsAndNothingKeepsRunning(t *testing.T) {
	limited := policy.Default()
	limited.MaxUnavailable = &policy.Limit{Value: 1}
	r := newRig(t, handlers.Options{Policy: func() policy.Policy { return limited }})
	r.Deployment("web", r.node, 1, harness.StartsIn(time.Second))
	r.Budget("web", "web", harness.MinAvailable("1"))
	r.Pod("slow", r.node, harness.StopsIn(time.Hour))
	waiting := r.Node("waiting")
	before := goleak.IgnoreCurrent()

	lease, lose := context.WithCancel(t.Context())
	var running sync.WaitGroup
	handle := func(node string) {
		running.Go(func() {
			if status := r.Handle(lease, &v1.Lease{ActionId: node, Spec: harness.Drain(node, &v1.DrainNode{ReplaceFirst: true})}, confirms(9)); status != nil {
				t.Errorf("got %v", status)
			}
		})
	}
	running.Go(func() { _ = r.Run(lease) })
	handle(r.node)
	harness.Eventually(t, "a detach", func() bool { return len(r.writes(t).Of("patch", "pods")) > 0 })
	handle(waiting)
	harness.Eventually(t, "the watch for room", func() bool { return len(r.cluster.Requests(t).By(r.identity).Of("watch", "nodes")) == 2 })
	lose()
	running.Wait()

	if !r.GetNode(r.node).Spec.Unschedulable || r.GetNode(waiting).Spec.Unschedulable {
		t.Errorf("after:\n%s", r.writes(t))
	}
	// Connections outlive their requests by design.
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*http2ClientConn).readLoop"))
}
