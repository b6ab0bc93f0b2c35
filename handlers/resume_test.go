package handlers_test

import (
	"net/http"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/handlers"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestAResumedPoolThatCannotListNodesStillVerifiesItsSafeOnes(t *testing.T) {
	r := newInterceptedRig(t, func(request *http.Request) bool { return request.URL.Path != "/api/v1/nodes" })
	r.Pod("returned", r.node) // It was uncordoned while no agent held the action.
	untouched := r.Node("untouched")

	status := r.Handle(t.Context(), &v1.Lease{
		ActionId: "a",
		Spec:     harness.DrainPool(&v1.DrainPool{NodeSelector: "pool=a", MaxUnavailable: "2"}),
		LastStatus: &v1.Status{Nodes: []*v1.NodeReport{
			{Name: r.node, Uid: string(r.GetNode(r.node).UID), State: v1.State_STATE_SUCCEEDED, Cordoned: true, SafeToPowerOff: true},
			{Name: untouched, Uid: string(r.GetNode(untouched).UID), State: v1.State_STATE_RUNNING},
		}},
	}, confirms(9))

	if nodes := status.GetNodes(); len(nodes) != 2 || nodes[0].GetSafeToPowerOff() || nodes[0].GetReason() != v1.Reason_REASON_UNCORDONED ||
		nodes[1].GetReason() != v1.Reason_REASON_KUBERNETES_ERROR || r.GetNode(untouched).Spec.Unschedulable {
		t.Errorf("got {%v}", status)
	}
}

func TestADrainThatIsResumedLongAfterItsDeadlineBypassesNoPDB(t *testing.T) {
	t.Parallel()
	r := newRig(t, handlers.Options{})
	r.StatefulSet("db", r.node, 1)
	r.Budget("db", "db", harness.MinAvailable("1"))

	status := r.Handle(t.Context(), &v1.Lease{
		ActionId: "a", Age: durationpb.New(time.Hour), LastStatus: &v1.Status{NodeUid: string(r.GetNode(r.node).UID)},
		Spec: harness.Drain(r.node, &v1.DrainNode{Deadline: durationpb.New(2 * time.Minute)}),
	}, confirms(9))

	if status.GetReason() != v1.Reason_REASON_DEADLINE || len(r.writes(t).Of("delete", "pods")) > 0 {
		t.Errorf("got {%v}", status)
	}
}
