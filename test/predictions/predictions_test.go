package predictions

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

var (
	firstSeed   = flag.Int("seed", 1, "the first scene's seed; each further scene takes the next")
	scenes      = flag.Int("scenes", 10, "how many scenes to plan and drain")
	atOnce      = flag.Int("at-once", 10, "how many scenes share the control plane at a time")
	timeoutFlag = flag.Duration("eviction-timeout", 10*time.Second, "the drains' timeout")
)

const (
	// The share of scenes that agree is held to its bound only in a run that is long enough to measure it.
	longRun, leastAgreement = 200, 0.97
	uncertain               = "the outcome is uncertain"
)

// comparison is how one scene's plan stood to its drains.
type comparison struct {
	ran bool
	// hurried is set if a drain timed out while pods were still moving, which says only that the machine was busy.
	hurried bool
	// agrees is about the state of the whole, and nodesAgree about each node's.
	agrees, nodesAgree bool
	// fails and strands are what really happened: a drain failed, or else fewer replicas run than before.
	fails, strands bool
	warned         bool
	// strandingAgrees is set unless every drain succeeded and the plan was wrong on whether replicas are lost.
	strandingAgrees bool
}

func TestPlansEndAsTheDrainsThenDo(t *testing.T) {
	stack := harness.Shared(t)
	common := harness.NewFixture(t, stack.Cluster)
	for name, value := range priorities {
		common.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value})
	}

	results := make([]comparison, *scenes)
	var group errgroup.Group
	group.SetLimit(*atOnce)
	for i := range results {
		group.Go(func() error {
			seed := *firstSeed + i
			t.Run(strconv.Itoa(seed), func(t *testing.T) {
				if results[i] = compare(t, stack, newScene(t, stack.Cluster, "s", seed), *timeoutFlag); results[i].hurried {
					results[i] = compare(t, stack, newScene(t, stack.Cluster, "again", seed), 3*(*timeoutFlag))
					results[i].hurried = true
				}
			})
			return nil
		})
	}
	harness.Check(t, group.Wait())

	count := func(holds func(comparison) bool) int {
		return len(slices.DeleteFunc(slices.Clone(results), func(c comparison) bool { return !c.ran || !holds(c) }))
	}
	ran, agree := count(func(comparison) bool { return true }), count(func(c comparison) bool { return c.agrees })
	t.Logf("%d scenes from seed %d: the final state agrees in %d, and every node's in %d", ran, *firstSeed, agree, count(func(c comparison) bool { return c.nodesAgree }))
	t.Logf("a drain failed in %d; all succeeded but left replicas without a node in %d; the plan was wrong about that in %d",
		count(func(c comparison) bool { return c.fails }), count(func(c comparison) bool { return c.strands }), count(func(c comparison) bool { return !c.strandingAgrees }))
	t.Logf("%d plans warned that the outcome is uncertain; of the other %d, every node's state agrees in %d",
		count(func(c comparison) bool { return c.warned }), count(func(c comparison) bool { return !c.warned }), count(func(c comparison) bool { return !c.warned && c.nodesAgree }))
	t.Logf("%d scenes were played again with a longer timeout", count(func(c comparison) bool { return c.hurried }))
	if ran >= longRun && float64(agree) < leastAgreement*float64(ran) {
		t.Errorf("the final state agrees in fewer than %.0f%% of the scenes", 100*leastAgreement)
	}
	if right := count(func(c comparison) bool { return c.warned || c.strandingAgrees }); ran >= longRun && float64(right) < leastAgreement*float64(ran) {
		t.Errorf("%d plans were wrong, with no warning, about whether replicas are left without a node", ran-right)
	}
	if warned := count(func(c comparison) bool { return c.warned }); ran > 1 && warned == ran || ran >= longRun && warned > ran/2 {
		t.Errorf("%d plans warned: a warning that is this common tells nothing", warned)
	}
}

func compare(t *testing.T, stack *harness.Stack, s *scene, timeout time.Duration) comparison {
	drain := &v1.DrainNode{EvictionTimeout: durationpb.New(timeout), ReplaceFirst: s.replaceFirst}
	if s.replaceFirst {
		drain.SettleTime = durationpb.New(time.Millisecond)
	}
	missingBefore := s.settle()
	before, _ := s.placements()

	plan := stack.Operator.Run(t, harness.Plan(&v1.PlanRemoval{Nodes: s.leaving, Drain: drain})).GetStatus()
	stillMoving := s.movesAt(time.Now().Add(timeout))
	var ids []string
	for _, node := range s.leaving {
		ids = append(ids, stack.Operator.Create(t, harness.Drain(node, drain)).GetId())
	}

	c := comparison{ran: true, nodesAgree: true, strandingAgrees: true}
	var broken, endings []string
	for i, id := range ids {
		said, did := plan.GetNodes()[i], stack.Operator.Wait(t, id).GetStatus()
		// Only the warning that the outcome is uncertain excuses a plan, and only for its own node.
		warned := slices.ContainsFunc(plan.GetWarnings(), func(w string) bool {
			return strings.HasPrefix(w, said.GetName()+": ") && strings.Contains(w, uncertain)
		})
		failed := did.GetState() != v1.State_STATE_SUCCEEDED
		c.fails, c.warned, c.nodesAgree = c.fails || failed, c.warned || warned, c.nodesAgree && said.GetState() == did.GetState()
		c.hurried = c.hurried || failed && (stillMoving() || did.GetReason() == v1.Reason_REASON_TERMINATING || did.GetReason() == v1.Reason_REASON_KUBERNETES_ERROR)
		if failed && said.GetState() == v1.State_STATE_SUCCEEDED && !warned {
			broken = append(broken, said.GetName())
		}
		endings = append(endings, fmt.Sprintf("%s\n  plan:  %s, %s\n  drain: %s, %s", said.GetName(), said.GetState(), said.GetMessage(), did.GetState(), did.GetMessage()))
	}
	if c.hurried && timeout == *timeoutFlag {
		return c
	}
	c.agrees = c.fails == (plan.GetState() != v1.State_STATE_SUCCEEDED)
	if !c.fails {
		c.strands = s.settle() > missingBefore
		c.strandingAgrees = c.strands == slices.ContainsFunc(plan.GetWarnings(), func(w string) bool {
			stranded := strings.Contains(w, "no other node can take it") || strings.Contains(w, "would refuse its replacement")
			return stranded && strings.Contains(w, s.Namespace+"/app")
		})
	}

	if !c.nodesAgree || !c.strandingAgrees {
		after, _ := s.placements()
		t.Logf("the plan was wrong (warned: %t, replace-first: %t)\n%s\n\nbefore:\n%s\n\nafter:\n%s\n\n%s\n\n%s", c.warned, s.replaceFirst,
			strings.Join(s.story, "\n"), before, after, strings.Join(endings, "\n"), strings.Join(plan.GetWarnings(), "\n"))
	}
	switch {
	case len(broken) > 0:
		t.Errorf("the plan promised, with no warning, that %v would be drained", broken)
	case !c.nodesAgree && !c.warned && *scenes < longRun:
		t.Errorf("the plan was wrong, and did not warn")
	}
	return c
}
