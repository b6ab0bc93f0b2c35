package gate_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/workload"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/test/harness"
)

// rig is a gate on the package's cluster. The limits count every node there, so the tests take turns.
type rig struct {
	*harness.Fixture
	*gate.Gate
	cluster *harness.Cluster
	api     *kube.Client
	policy  atomic.Pointer[policy.Policy]
}

func newRig(t *testing.T, text string) *rig {
	t.Helper()
	r := &rig{cluster: harness.SharedCluster(t)}
	r.Fixture = harness.NewFixture(t, r.cluster)
	api, err := kube.New(r.cluster.Config)
	harness.Check(t, err)
	r.api = api
	r.setPolicy(t, text)
	r.Gate = gate.New(api, func() policy.Policy { return *r.policy.Load() },
		types.NamespacedName{Namespace: r.Namespace, Name: "counts"}, workload.NewUnscheduled(api))
	return r
}

func (r *rig) setPolicy(t *testing.T, text string) {
	t.Helper()
	p, err := policy.Parse([]byte(text))
	harness.Check(t, err)
	r.policy.Store(&p)
}

func (r *rig) drainOf(name string) gate.Request {
	return gate.Request{Node: r.GetNode(r.Node(name)), Cordons: true, Drain: &plan.Options{}}
}

func (r *rig) setCordon(ctx context.Context, node *corev1.Node, cordoned bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned)
	written, err := r.cluster.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil {
		r.Saw(written)
	}
	return err
}

// Enter waits for a ticket, and calls waiting with each new reason.
func (r *rig) Enter(ctx context.Context, request gate.Request, waiting func(string)) (*gate.Ticket, error) {
	for w := r.Join(ctx, request); ; {
		select {
		case <-ctx.Done():
			w.GiveUp()
			return nil, ctx.Err()
		case <-w.News:
		}
		ticket, why, err := w.Result()
		if ticket != nil || err != nil {
			return ticket, err
		}
		waiting(why)
	}
}

// queue returns once the request is waiting. Its ticket comes on the channel.
func (r *rig) queue(t *testing.T, ctx context.Context, request gate.Request) <-chan *gate.Ticket {
	t.Helper()
	waiting, admitted := make(chan struct{}), make(chan *gate.Ticket, 1)
	once := sync.OnceFunc(func() { close(waiting) })
	go func() {
		ticket, _ := r.Enter(ctx, request, func(string) { once() })
		admitted <- ticket
	}()
	select {
	case <-waiting:
	case <-admitted:
		t.Fatalf("%s did not have to wait", request.Node.Name)
	}
	return admitted
}

// Each ticket is released while its node is still cordoned, as a drain's is, so the count passes from the
// gate's memory to the node itself.
func TestMaxUnavailableHoldsWhileManyEnterAndGiveUpAtOnce(t *testing.T) {
	const limit, requests = 3, 60
	r := newRig(t, fmt.Sprintf("{maxUnavailable: %d, maxConcurrentDrains: 100}", limit))
	var (
		unavailable, admitted atomic.Int32
		running               sync.WaitGroup
	)
	random := rand.New(rand.NewPCG(1, 1))
	for i := range requests {
		request, timeout := r.drainOf(fmt.Sprint(i)), harness.Patience
		if i%3 == 0 {
			timeout = time.Duration(random.IntN(200)) * time.Millisecond
		}
		running.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			ticket, err := r.Enter(ctx, request, func(string) {})
			if err != nil {
				return
			}
			admitted.Add(1)
			if now := unavailable.Add(1); now > limit {
				t.Errorf("%d nodes were admitted at once", now)
			}
			err = r.setCordon(t.Context(), request.Node, true)
			ticket.Release()
			time.Sleep(20 * time.Millisecond)
			unavailable.Add(-1)
			if err != nil || r.setCordon(t.Context(), request.Node, false) != nil {
				t.Errorf("could not cordon and uncordon %s: %v", request.Node.Name, err)
			}
		})
	}
	running.Wait()
	if got := admitted.Load(); got < requests*2/3 {
		t.Errorf("only %d were admitted: one that gave up has kept its place", got)
	}
}

func TestWaitersAreAdmittedInOrderPastOneThatGivesUp(t *testing.T) {
	r := newRig(t, "maxConcurrentDrains: 1")
	holder, err := r.Enter(t.Context(), r.drainOf("holder"), nil)
	harness.Check(t, err)
	impatient, giveUp := context.WithCancel(t.Context())
	first, second, third := r.queue(t, impatient, r.drainOf("a")), r.queue(t, t.Context(), r.drainOf("b")), r.queue(t, t.Context(), r.drainOf("c"))

	if giveUp(); <-first != nil {
		t.Fatal("the first was admitted beside the holder")
	}
	holder.Release()

	select {
	case ticket := <-second:
		ticket.Release()
	case <-third:
		t.Fatal("the third overtook the second")
	}
	(<-third).Release()
}

func TestAChangeOfLimitsAdmitsWaitersAndVoidsTickets(t *testing.T) {
	r := newRig(t, "paused: true")
	request := r.drainOf("a")
	admitted := r.queue(t, t.Context(), request)

	r.setPolicy(t, "{}")
	ticket := <-admitted
	defer ticket.Release()

	for text, covers := range map[string]bool{"protectedNamespaces: [a]": true, "paused: true": false, "maxUnavailable: 5": false} {
		if r.setPolicy(t, text); ticket.Covers(request) != covers {
			t.Errorf("under %s, the ticket holds: %t", text, !covers)
		}
	}
}
