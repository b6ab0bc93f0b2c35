// Package harness runs Sluice's real programs against a local cluster, for
// tests, the demo and benchmarks alike.
//
//	func TestDrain(t *testing.T) {
//		t.Parallel()
//		s := harness.Shared(t)
//		f := harness.NewFixture(t, s.Cluster)
//		node, _ := f.Node("old"), f.Node("spare")
//		f.Deployment("web", node, 3, harness.StopsIn(time.Second))
//		action := s.Operator.Run(t, harness.Drain(node, &sluicev1.DrainNode{}))
//		...
//	}
//
// Everything that a test starts ends with it, and what tests share ends with the
// process, so no TestMain is needed.
package harness

import (
	"context"
	"fmt"
	"time"
)

// Patience is how long any wait lasts before it fails the test. It is generous
// because tests run in parallel, under the race detector, on small machines.
const Patience = 2 * time.Minute

// TB is the part of testing.TB that the harness uses. Main provides one for
// programs that are not tests.
type TB interface {
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
	TempDir() string
}

// Check fails the test at once if there is an error.
func Check(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until the condition holds.
func Eventually(t TB, what string, condition func() bool) {
	t.Helper()
	Await(t, func() error {
		if !condition() {
			return fmt.Errorf("still waiting for: %s", what)
		}
		return nil
	})
}

// Await waits until check returns nil, and otherwise fails with its last error.
func Await(t TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", Patience, err)
		}
		select {
		case <-t.Context().Done():
			t.Fatalf("%v: %v", t.Context().Err(), err)
		case <-time.After(pause):
		}
	}
}
