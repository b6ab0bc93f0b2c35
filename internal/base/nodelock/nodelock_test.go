package nodelock_test

import (
	"testing"

	"github.com/sluice/sluice/internal/base/nodelock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func granted(t *nodelock.Ticket) bool {
	select {
	case <-t.Granted:
		return true
	default:
		return false
	}
}

func TestTicketsGetTheLockInQueueOrder(t *testing.T) {
	var locks nodelock.Locks
	first := locks.Enqueue("a", "id", nil)
	abandoned := locks.Enqueue("a", "id", nil)
	last := locks.Enqueue("a", "id", nil)
	second := locks.Enqueue("a", "id", first)
	abandoned.Release()

	queue := []*nodelock.Ticket{first, second, last}
	for holder := range queue {
		for i, ticket := range queue {
			if got := granted(ticket); got != (i <= holder) {
				t.Fatalf("while ticket %d holds the lock, ticket %d is granted: %t", holder, i, got)
			}
		}
		if locks.Try("a", "id") != nil {
			t.Fatalf("Try took the lock from ticket %d", holder)
		}
		queue[holder].Release()
		queue[holder].Release()
	}
	if locks.Try("a", "id") == nil {
		t.Error("the lock is still held after every ticket was released")
	}
}

func TestOtherNodesAndPoolsDoNotWait(t *testing.T) {
	var locks nodelock.Locks
	for _, node := range []string{"a", "b", "", ""} {
		if !granted(locks.Enqueue(node, "id", nil)) {
			t.Errorf("%q has to wait", node)
		}
	}
}

func TestAStartedActionByProviderIDIsNotHeldUpByALaterOneThatWaitsForIt(t *testing.T) {
	var locks nodelock.Locks
	byID := &sluicev1.ActionSpec{ProviderId: "aws:///i", Kind: &sluicev1.ActionSpec_CordonNode{}}
	later := locks.Claim("later", "aws:///i", &sluicev1.Lease{Spec: byID}, nil)
	started := locks.Claim("started", "aws:///i", &sluicev1.Lease{Spec: byID, LastStatus: &sluicev1.Status{NodeUid: "u", NodeName: "a"}}, nil)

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
