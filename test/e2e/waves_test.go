package e2e

import (
	"testing"
	"time"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestCriticalPodsGoAfterTheRestAreGone(t *testing.T) {
	t.Parallel()
	for name, d := range map[string]*v1.DrainNode{
		"by eviction":   {},
		"in a fallback": {SkipEviction: true, Fallback: v1.Fallback_FALLBACK_DELETE},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Pod("a-critical", s.node, critical, harness.StopsIn(300*time.Millisecond))
			s.Pod("b-last", s.node, harness.Annotation("sluice/drain-order", "2000"))
			s.Pod("c-ordinary", s.node, harness.StopsIn(time.Second))
			s.Pod("d-first", s.node, critical, harness.Annotation("sluice/drain-order", "-1"), harness.StopsIn(300*time.Millisecond))

			s.drain(d, succeeded, noReason)

			order := []string{"d-first", "c-ordinary", "a-critical", "b-last"}
			for i, pod := range order[1:] {
				if first := about(s.requests().Writes(), pod)[0]; first.Time.Before(s.stopped(order[i]).Time) {
					t.Errorf("%s came before %s was gone", first, order[i])
				}
			}
		})
	}
}

// As with Longhorn: the storage pod's budget opens only once the volume's client has left the node.
func TestACriticalPodThatABlockedOneWaitsForGoesFirst(t *testing.T) {
	s := newScene(t)
	s.blocker("storage")
	s.Deployment("client", s.node, 1, critical)
	id := s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(20), Fallback: deleteFallback})

	s.AwaitPods("client", s.spare, 1)
	s.deleteBudget("storage")

	s.emptied(id, &v1.PodCounts{Evicted: 2})
}

func TestAnExplicitOrderHoldsThoughItsWaveIsBlocked(t *testing.T) {
	s := newScene(t)
	s.blocker("storage")
	s.Pod("client", s.node, harness.Annotation("sluice/drain-order", "1000"))

	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(3)}, failed, v1.Reason_REASON_DISRUPTION_BUDGET)

	s.wantPod(status, "client", v1.Outcome_OUTCOME_WAITING, v1.Reason_REASON_EARLIER_WAVE)
	s.wantNone("evictions", s.evictions("client"))
}
