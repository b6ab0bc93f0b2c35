package gate

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/handlers/policy"
)

func TestAWaiterThatTwoLoopsJudgeGetsOneTicket(t *testing.T) {
	api, err := kube.New(&rest.Config{}) // With no limit on unavailable nodes, none is read.
	if err != nil {
		t.Fatal(err)
	}
	g := New(api, policy.Default, types.NamespacedName{}, nil)
	w := &Waiter{News: wake.New(), gate: g, need: need{node: "a", unavailable: true}}
	g.queue = []*Waiter{w}

	for range 2 {
		(&admissionLoop{gate: g}).round(t.Context(), []*Waiter{w})
	}
	ticket, _, _ := w.Result()
	ticket.Release()

	if ticket == nil || len(g.tickets) > 0 {
		t.Errorf("the waiter's ticket is %v, and %d others are held", ticket, len(g.tickets))
	}
}
