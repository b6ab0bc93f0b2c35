package gate

import (
	"testing"
	"time"

	"github.com/sluice/sluice/handlers/internal/wake"
)

func TestAWaiterHearsOfANewRuleAtOnceAndOfOtherNodesLater(t *testing.T) {
	w := &Waiter{News: wake.New()}
	for _, step := range []struct {
		obstacle
		retell time.Duration
		heard  bool
	}{
		{obstacle{why: "full", detail: "a"}, time.Hour, true},
		{obstacle{why: "full", detail: "b"}, time.Hour, false},
		{obstacle{why: "full", detail: "b"}, 0, true},
		{obstacle{why: "full", detail: "b"}, 0, false},
		{obstacle{why: "paused"}, time.Hour, true},
	} {
		w.tell(step.obstacle, nil, step.retell)
		if heard := len(w.News) > 0; heard != step.heard {
			t.Fatalf("after %s, news: %t", step.obstacle, heard)
		} else if heard {
			<-w.News
		}
	}
}
