package chaos_test

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// An outage is a time, longer than a lease, in which nothing passed between the agents and the server.
type outage struct{ from, until time.Time }

// longOutages each hold back a safe result while its node fills again.
func (w *world) longOutages() []fault {
	return []fault{
		{"freeze the server with a result in flight", func(t *testing.T, _ time.Duration) {
			server := w.server.Process()
			w.holdResult(t, func() { server.Signal(syscall.SIGSTOP) }, func() { server.Signal(syscall.SIGCONT) })
		}},
		{"kill -9 the server with a result in flight", func(t *testing.T, _ time.Duration) {
			w.holdResult(t, w.server.Kill, func() { w.server.Start(t) })
		}},
		{"stall the link with a result in flight", func(t *testing.T, _ time.Duration) {
			w.holdResult(t, w.uplink.Stall, w.uplink.Heal)
		}},
	}
}

// holdResult lets a drain of its own end just after an outage begins. The groups' drains may do so too, by chance.
func (w *world) holdResult(t *testing.T, begin, end func()) {
	f := harness.NamedFixture(t, w.cluster, fmt.Sprint("outage", len(w.outages)))
	node, pods := f.Node("a"), w.cluster.Client.CoreV1().Pods(f.Namespace)
	f.Pod("held", node, func(p *corev1.PodTemplateSpec) { p.Finalizers = []string{"sluice.test/hold"} })
	id := w.ledger.create(t, harness.Drain(node, &sluicev1.DrainNode{}))
	harness.Eventually(t, "the eviction", func() bool { return f.PodsOn(node)[0].DeletionTimestamp != nil })

	begin()
	from := time.Now()
	_, err := pods.Patch(t.Context(), "held", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	harness.Check(t, err)
	time.Sleep(actionLease)
	w.outsider.uncordon(t, node)
	f.Pod("returned", node)
	time.Sleep(actionLease / 2)
	w.outages = append(w.outages, outage{from, time.Now()})
	end()
	w.ledger.await(t, id)
}

// missedItsLease reports whether an outage lay between an agent's look at a node and the result.
// No lease outlives one, so an agent had to look again.
func (w *world) missedItsLease(looked, said time.Time) bool {
	for _, o := range w.outages {
		if looked.Before(o.from.Add(actionLease)) && said.After(o.until) {
			return true
		}
	}
	return false
}

// The outsider uncordons nodes behind Sluice's back, as with kubectl.
type outsider struct {
	cluster *harness.Cluster

	mu        sync.Mutex
	uncordons map[string][]time.Time // by node: when each was done
}

func (o *outsider) uncordon(t *testing.T, node string) {
	t.Helper()
	persist(t, func(ctx context.Context) (*corev1.Node, error) {
		patched, err := o.cluster.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType,
			[]byte(`{"spec": {"unschedulable": null}}`), metav1.PatchOptions{})
		if apierrors.IsNotFound(err) {
			err = nil // An action has deleted it.
		}
		return patched, err
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.uncordons[node] = append(o.uncordons[node], time.Now())
}

// uncordoned must wait until the actors have stopped.
func (o *outsider) uncordoned(node string, from, until time.Time) bool {
	for _, at := range o.uncordons[node] {
		if at.After(from) && at.Before(until) {
			return true
		}
	}
	return false
}

func (o *outsider) count() (n int) {
	for _, times := range o.uncordons {
		n += len(times)
	}
	return n
}
