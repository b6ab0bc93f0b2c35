package gate_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/plan"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestAPassGoesAheadOfTheQueueAndLastsAsLongAsThePolicyAllows(t *testing.T) {
	const cautious = "maxConcurrentDrains: 1, maxFallback: none, minEvictionTimeout: 5m"
	r := newRig(t, "{paused: true}")
	ordinary := r.queue(t, t.Context(), r.drainOf("ordinary"))
	request := r.drainOf("spot")
	request.Kind, request.Drain = "drain", &plan.Options{Deadline: time.Now().Add(time.Hour), MeetsDeadline: true, Fallback: v1.Fallback_FALLBACK_DELETE}
	r.setPolicy(t, "{paused: true, deadlineDrainsPerHour: 1, "+cautious+"}")
	urgent := r.queue(t, t.Context(), request)

	r.setPolicy(t, "{deadlineDrainsPerHour: 1, "+cautious+"}")
	request.Ticket = <-urgent
	if len(ordinary) > 0 {
		t.Error("the ordinary drain took the slot first")
	}

	for text, want := range map[string]string{
		"deadlineDrainsPerHour: 1":                                           "true FALLBACK_DELETE 0s",
		"deadlineDrainsPerHour: 0":                                           "false FALLBACK_NONE 5m0s",
		"deadlineDrainsPerHour: 1, actions: [taint]":                         "false FALLBACK_NONE 0s",
		"deadlineDrainsPerHour: 1, paused: true":                             "false FALLBACK_NONE 0s",
		"deadlineDrainsPerHour: 1, protectedNodes: [kubernetes.io/hostname]": "false FALLBACK_NONE 0s",
	} {
		r.setPolicy(t, "{"+text+", "+cautious+"}")
		if o := r.Narrow(request); fmt.Sprint(o.MeetsDeadline, o.Fallback, o.MinEviction) != want {
			t.Errorf("under %s, got %+v", text, o)
		}
	}
	request.Ticket.Release()
	r.setPolicy(t, "{}")
	(<-ordinary).Release()
}

func TestASecondActionOnANodeSharesItsPlaceAndKeepsIt(t *testing.T) {
	r := newRig(t, "{maxConcurrentDrains: 1, maxNodesPerHour: 1, limits: [{nodes: shared, maxUnavailable: 1}]}")
	drainOf := func(name string) gate.Request {
		return gate.Request{Node: r.GetNode(r.Node(name, harness.NodeLabel("shared", ""))), Cordons: true, Drain: &plan.Options{}}
	}
	request, other := drainOf("a"), drainOf("b")
	earlier, err := r.Enter(t.Context(), request, nil)
	harness.Check(t, err)
	waiting := r.queue(t, t.Context(), other)

	later, err := r.Enter(t.Context(), request, func(why string) { t.Fatalf("the later action waits, because %s", why) })
	harness.Check(t, err)
	earlier.Release()

	if why, _, err := r.Predict(t.Context(), r.api, other); why == "" || len(waiting) > 0 {
		t.Errorf("the place was given away: %v", err)
	}
	later.Release()
	(<-waiting).Release()
}
