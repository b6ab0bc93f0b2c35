package leader_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/harness"
)

// backend is one candidate's way to the backend.
type backend struct {
	down   atomic.Bool
	probes atomic.Int32
}

func (b *backend) LastPoll() time.Time {
	if b.down.Load() {
		return time.Time{}
	}
	return time.Now()
}

func (b *backend) Probe(context.Context) error {
	b.probes.Add(1)
	if b.down.Load() {
		return errors.New("no route")
	}
	return nil
}

func (e *election) annotations() map[string]string {
	e.t.Helper()
	lease, err := e.cluster.Client.CoordinationV1().Leases(e.lease.Namespace).Get(e.t.Context(), e.lease.Name, metav1.GetOptions{})
	harness.Check(e.t, err)
	return lease.Annotations
}

// awaitProbes waits for n more. Ten take longer than a leader waits for an answer.
func (e *election) awaitProbes(c *candidate, n int32) {
	e.t.Helper()
	n += c.backend.probes.Load()
	harness.Eventually(e.t, "more probes", func() bool { return c.backend.probes.Load() >= n })
}

func TestALeaderThatCannotReachTheBackendStepsAsideForTheStandbyThatCan(t *testing.T) {
	e := newElection(t, 6*time.Second)
	first := e.join("first", 500*time.Millisecond)
	second, third := e.join("second", 0), e.join("third", 0)
	for _, c := range []*candidate{first, second, third} {
		c.backend.down.Store(true)
	}
	e.awaitProbes(second, 10)
	third.backend.down.Store(false)
	e.awaitTerm(third, 1)
	if first.terms.Load() != 1 || second.terms.Load() != 0 || len(e.annotations()) > 0 {
		t.Errorf("terms: %d and %d, want 1 and 0; annotations: %v", first.terms.Load(), second.terms.Load(), e.annotations())
	}
}

func TestAnOutageOfTheBackendMovesNothing(t *testing.T) {
	e := newElection(t, 6*time.Second)
	first, second := e.join("first", 0), e.join("second", 0)
	first.backend.down.Store(true)
	second.backend.down.Store(true)
	e.awaitProbes(first, 10)
	first.backend.down.Store(false)
	second.backend.down.Store(false)
	harness.Eventually(t, "the leader withdraws its question", func() bool { return len(e.annotations()) == 0 })
	if first.terms.Load() != 1 || second.terms.Load() != 0 {
		t.Errorf("terms: %d and %d, want 1 and 0", first.terms.Load(), second.terms.Load())
	}
}

func TestALeaderThatNobodyAnswersFreesTheLeaseOnceInAnOutage(t *testing.T) {
	e := newElection(t, 6*time.Second)
	alone := e.join("alone", 0)
	alone.backend.down.Store(true)
	e.awaitTerm(alone, 2)
	e.awaitProbes(alone, 10)
	if leading, _ := alone.State(); !leading || alone.terms.Load() != 2 {
		t.Errorf("leading = %t after %d terms, want it to keep the second", leading, alone.terms.Load())
	}
}
