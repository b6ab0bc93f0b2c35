package handlers_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// hearing passes on the reason of each report.
type hearing struct {
	*wary
	reasons chan v1.Reason
}

func (h hearing) Report(status *v1.Status) { h.reasons <- status.GetReason() }

// The limit counts every node of the cluster, so this test does not run beside others.
func TestAPlaceIsNotGivenTwiceWhileTheWatchOnNodesLags(t *testing.T) {
	config, _ := harness.LaggingWatches(harness.SharedCluster(t).Config)
	p := policy.Default()
	p.MaxUnavailable = &policy.Limit{Value: 1}
	r := newRig(t, handlers.Options{Config: config, Policy: func() policy.Policy { return p }})
	first, second, third := r.node, r.Node("second"), r.Node("third")
	handle := func(s *v1.ActionSpec, session handlers.Session, within time.Duration) *v1.Status {
		return r.Handle(t.Context(), &v1.Lease{ActionId: fmt.Sprint(s), Spec: s, StartWithin: durationpb.New(within)}, session)
	}
	wait := func(node string) (hearing, <-chan *v1.Status) {
		session, result := hearing{confirms(9), make(chan v1.Reason, 9)}, make(chan *v1.Status, 1)
		go func() { result <- handle(harness.Cordon(node), session, time.Hour) }()
		if reason := <-session.reasons; reason != v1.Reason_REASON_NO_ROOM {
			t.Fatalf("the cordon of %s reports %s", node, reason)
		}
		return session, result
	}
	handle(harness.Cordon(first), confirms(9), time.Hour)
	// From here on an action always waits, so the nodes are listed only this once.
	_, secondResult := wait(second)
	thirdSession, thirdResult := wait(third)

	handle(harness.Uncordon(first, &v1.UncordonNode{}), confirms(9), time.Hour)
	if status := <-secondResult; status.GetState() != v1.State_STATE_SUCCEEDED {
		t.Fatalf("the next in the queue ended as {%v}", status)
	}
	late := handle(harness.Cordon(first), confirms(9), time.Second)
	close(thirdSession.canceled)

	if late.GetState() != v1.State_STATE_EXPIRED || !strings.Contains(late.GetMessage(), "maxUnavailable is 1") {
		t.Errorf("a later cordon ended as {%v}", late)
	}
	if status := <-thirdResult; status.GetState() != v1.State_STATE_CANCELED || r.GetNode(third).Spec.Unschedulable {
		t.Errorf("the last in the queue ended as {%v}", status)
	}
}
