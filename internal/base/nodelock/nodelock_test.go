package nodelock_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/nodelock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func granted(c *nodelock.Claim) bool {
	select {
	case <-c.Granted():
		return true
	default:
		return false
	}
}

func TestClaimsGetTheLockInQueueOrder(t *testing.T) {
	var locks nodelock.Locks
	first := locks.Claim("first", "a", nil, time.Now(), nil)
	abandoned := locks.Claim("abandoned", "a", nil, time.Now(), nil)
	last := locks.Claim("last", "a", nil, time.Now(), nil)
	second := locks.Claim("first", "a", nil, time.Now(), first)
	pool := locks.Claim("pool", "", nil, time.Now(), nil)
	abandoned.Release()

	queue := []*nodelock.Claim{first, second, last}
	for holder := range queue {
		for i, claim := range queue {
			if got := granted(claim); got != (i <= holder) {
				t.Fatalf("while claim %d holds the lock, claim %d is granted: %t", holder, i, got)
			}
		}
		if _, ok := pool.TryLock("a"); ok {
			t.Fatalf("TryLock took the lock from claim %d", holder)
		}
		queue[holder].Release()
		queue[holder].Release()
	}
	if _, ok := pool.TryLock("a"); !ok {
		t.Error("the lock is still held after every claim was released")
	}
}

func TestOtherNodesAndPoolsDoNotWait(t *testing.T) {
	var locks nodelock.Locks
	for _, node := range []string{"a", "b", "", ""} {
		if !granted(locks.Claim("id", node, nil, time.Now(), nil)) {
			t.Errorf("%q has to wait", node)
		}
	}
}

func TestAStartedActionByProviderIDIsNotHeldUpByALaterOneThatWaitsForIt(t *testing.T) {
	var locks nodelock.Locks
	byID := &sluicev1.ActionSpec{ProviderId: "aws:///i", Kind: &sluicev1.ActionSpec_CordonNode{}}
	later := locks.Claim("later", "aws:///i", &sluicev1.Lease{Spec: byID}, time.Now(), nil)
	started := locks.Claim("started", "aws:///i", &sluicev1.Lease{Spec: byID, LastStatus: &sluicev1.Status{NodeUid: "u", NodeName: "a"}}, time.Now(), nil)

	select {
	case <-started.Granted():
	default:
		t.Fatal("it waits for its turn")
	}
	if _, ok := later.TryLock("a"); ok {
		t.Error("the later one got the node")
	}
	if _, ok := started.TryLock("a"); !ok {
		t.Error("the started one did not get the node")
	}
}
