package removal_test

import (
	"fmt"
	"iter"
	"math"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	st "github.com/sluice/sluice/handlers/internal/snapshot/snapshottest"
)

// synthetic yields nodes in three zones, filled to a percentage by ten pods each. Each app has ten replicas. Of
// every ten apps, two have an anti-affinity, two spread over zones, and five have a PDB.
func synthetic(nodes, percent int) iter.Seq[runtime.Object] {
	name := func(i int) string { return fmt.Sprintf("%c%04d", 'a'+i%3, i) }
	return func(yield func(runtime.Object) bool) {
		for i := range nodes {
			app := fmt.Sprint("app", i)
			all := objects{st.Node(name(i))}
			edits := []func(*corev1.Pod){st.Requests(fmt.Sprintf("cpu=%dm memory=%dMi", 4*percent, 100+i%50))}
			switch i % 5 {
			case 0:
				edits = append(edits, st.Shuns(app, corev1.LabelHostname))
			case 1:
				edits = append(edits, st.Spreads(corev1.LabelTopologyZone))
			}
			if i%2 == 0 {
				all = append(all, st.PDB(app, 10, 9))
			}
			for replica := range 10 {
				all = append(all, st.Pod(fmt.Sprint(app, "-", replica), name((i+replica)%nodes), edits...))
			}
			for _, object := range all {
				if !yield(object) {
					return
				}
			}
		}
	}
}

// wire has objects as the API server sends them, each pod padded to 3 KB as its managed fields and status would.
type wire []func() runtime.Object

func encode(all iter.Seq[runtime.Object]) (w wire) {
	for object := range all {
		pod, isPod := object.(*corev1.Pod)
		if !isPod {
			w = append(w, object.DeepCopyObject)
			continue
		}
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1("{" + strings.Repeat(" ", 2700) + "}")}}
		encoded := must(pod.Marshal())
		w = append(w, func() runtime.Object {
			decoded := &corev1.Pod{}
			return must(decoded, decoded.Unmarshal(encoded))
		})
	}
	return w
}

func (w wire) read() *snapshot.Cluster {
	return snapshot.Of(func(yield func(runtime.Object) bool) {
		for _, decode := range w {
			if !yield(decode()) {
				return
			}
		}
	})
}

// cpu is the process's CPU time for some work, garbage collection included.
func cpu(work func()) time.Duration {
	used := func() time.Duration {
		var usage syscall.Rusage
		return must(time.Duration(0), syscall.Getrusage(syscall.RUSAGE_SELF, &usage)) + time.Duration(usage.Utime.Nano()+usage.Stime.Nano())
	}
	goruntime.GC()
	before := used()
	work()
	return used() - before
}

func heap() float64 {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkLargeCluster reports costs on 5,000 nodes with 50,000 pods, as multiples of one read with a plan
// for one node. In the full cluster no pod fits anywhere else.
func BenchmarkLargeCluster(b *testing.B) {
	for name, percent := range map[string]int{"roomy": 70, "full": 100} {
		b.Run(name, func(b *testing.B) {
			objects := encode(synthetic(5000, percent))
			for b.Loop() {
				var view *snapshot.Cluster
				planFor := func(nodes []*snapshot.Node) { must(newPlanner(view, nil).Plan(b.Context(), nodes)) }
				empty := heap()
				read := cpu(func() { view = objects.read() })
				first := cpu(func() { planFor(view.Nodes[:1]) })
				one := read + first
				relative := func(unit string, more time.Duration) { b.ReportMetric(float64(one+more)/float64(one), unit) }
				b.ReportMetric(heap()-empty, "MiB-snapshot")
				b.ReportMetric(float64(read.Milliseconds()), "ms-read")
				b.ReportMetric(float64(first.Milliseconds()), "ms-first-plan")

				relative("x-100-nodes", cpu(func() { planFor(view.Nodes[:100]) }))
				relative("x-1000-nodes", cpu(func() { planFor(view.Nodes[:1000]) }))
				relative("x-64-plans", cpu(func() {
					for i := range 63 {
						planFor(view.Nodes[70*i : 70*i+1])
					}
				}))
				survey := removal.NewSurvey(newPlanner(view, nil))
				relative("x-together", cpu(func() { must(survey.Together(b.Context(), view.Nodes, math.MaxInt32)) }))
				survey = removal.NewSurvey(newPlanner(view, nil))
				relative("x-all-verdicts", cpu(func() {
					for _, node := range view.Nodes {
						must(survey.Verdict(b.Context(), node))
					}
				}))
			}
		})
	}
}
