package handlers_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// slowBackend lets something happen while it holds back one of its confirmations. It cancels an action
// that it sees waiting for the policy.
type slowBackend struct {
	unattended
	confirmationsBefore int
	meanwhile           func()
	canceled            <-chan struct{}
	cancel              func()
}

func (b *slowBackend) Canceled() <-chan struct{} { return b.canceled }

func (b *slowBackend) Report(status *v1.Status) {
	if status.GetReason() == v1.Reason_REASON_NO_ROOM {
		b.cancel()
	}
}

func (b *slowBackend) Confirm(context.Context, *v1.Status) error {
	if b.confirmationsBefore--; b.confirmationsBefore == -1 {
		b.meanwhile()
	}
	return nil
}

func TestThePolicyIsCheckedAfterEveryConfirmation(t *testing.T) {
	type change func(*testing.T, *rig, *policy.Policy)
	var (
		pause change = func(_ *testing.T, _ *rig, p *policy.Policy) { p.Paused = true }
		ban   change = func(_ *testing.T, _ *rig, p *policy.Policy) { p.Actions = nil }
		limit change = func(_ *testing.T, r *rig, p *policy.Policy) {
			r.SetNodeReady(r.Node("broken"), corev1.ConditionFalse)
			p.MaxUnavailable = &policy.Limit{Value: 1}
		}
		protectedPodLands change = func(_ *testing.T, r *rig, _ *policy.Policy) { r.Pod("ledger", r.node) }
		protectNode       change = func(t *testing.T, r *rig, _ *policy.Policy) {
			_, err := r.cluster.Client.CoreV1().Nodes().Patch(t.Context(), r.node, types.MergePatchType,
				[]byte(`{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":""}}}`), metav1.PatchOptions{})
			harness.Check(t, err)
		}
	)
	taint := harness.Taint("", &v1.TaintNode{Add: []*v1.Taint{{Key: "a", Effect: "NoExecute"}}})
	drain, remove := harness.Drain("", &v1.DrainNode{}), harness.Delete("", &v1.DeleteNode{AllowRunningPods: true})
	const waits, refused = v1.State_STATE_CANCELED, v1.State_STATE_FAILED
	for name, c := range map[string]struct {
		spec                *v1.ActionSpec
		confirmationsBefore int
		change              change
		want                v1.State
	}{
		"a taint, paused":                     {taint, 0, pause, waits},
		"a taint, and a protected pod lands":  {taint, 0, protectedPodLands, refused},
		"a taint, and its node is protected":  {taint, 0, protectNode, refused},
		"a drain, paused":                     {drain, 0, pause, waits},
		"a drain, banned":                     {drain, 0, ban, refused},
		"a drain, under a new limit":          {drain, 0, limit, waits},
		"a fallback, paused":                  {harness.Drain("", &v1.DrainNode{EvictionTimeout: durationpb.New(time.Second), Fallback: v1.Fallback_FALLBACK_DELETE}), 1, pause, refused},
		"a delete, paused at its last step":   {remove, 1, pause, waits},
		"a delete, and a protected pod lands": {remove, 1, protectedPodLands, refused},
	} {
		t.Run(name, func(t *testing.T) {
			var current atomic.Pointer[policy.Policy]
			r := newRig(t, handlers.Options{Policy: func() policy.Policy { return *current.Load() }})
			before := policy.Default()
			before.ProtectedNamespaces = []string{r.Namespace}
			current.Store(&before)
			if c.spec.GetDrainNode().GetFallback() != 0 {
				r.Pod("job", r.node, harness.Annotation("sluice/drain", "wait"))
			}
			canceled, cancel := context.WithCancel(t.Context())
			defer cancel()
			backend := &slowBackend{confirmationsBefore: c.confirmationsBefore, canceled: canceled.Done(), cancel: cancel, meanwhile: func() {
				after := before
				c.change(t, r, &after)
				current.Store(&after)
			}}

			status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: &v1.ActionSpec{NodeName: r.node, Kind: c.spec.GetKind()}}, backend)

			writes := r.writes(t)
			if status.GetState() != c.want || len(writes.Of("delete", "nodes")) > 0 || c.confirmationsBefore == 0 && len(writes) > 0 {
				t.Errorf("got {%v} after:\n%s", status, writes)
			}
		})
	}
}
