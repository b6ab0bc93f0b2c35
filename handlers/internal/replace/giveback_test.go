package replace

import "testing"

// This tries every situation of a small Deployment against a model of its ReplicaSet, which keeps as many
// pods as it wants, the Ready ones first.
func TestGivingBackNeverLeavesFewerReadyReplicasThanAreWanted(t *testing.T) {
	const most = 4
	kept := 0
	for n := range 2 * most * most * most * most {
		s := situation{
			serving: true, nodeReady: true, current: n%2 == 1,
			wanted: n / 2 % most, setWants: n / 2 / most % most, readyInSet: n / 2 / most / most % most,
		}
		elsewhere := n / 2 / most / most / most
		s.available = s.readyInSet + elsewhere
		before, after := s.available+1, elsewhere+min(s.readyInSet+1, s.setWants)

		switch keeps := s.whyKeep() != ""; {
		case !keeps && after < min(before, s.wanted) && s.readyInSet <= s.setWants:
			t.Errorf("%+v: given back, which leaves %d of %d Ready", s, after, before)
		case keeps && s.available >= s.wanted:
			t.Errorf("%+v: kept, though its Deployment does not need it", s)
		case !keeps && s.displacesReadyPod() && after == before:
			t.Errorf("%+v: a pod is evicted that the ReplicaSet has room for", s)
		case keeps:
			kept++
		}
	}
	if kept == 0 {
		t.Error("no pod was ever kept")
	}
}
