package model_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/model"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestOptOutsAreReadAsAnnotationsOrLabels(t *testing.T) {
	const (
		ours, clusterAPI      = "sluice/drain", "cluster.x-k8s.io/drain"
		karpenter, autoscaler = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"
	)
	type marks = map[string]string
	for _, c := range []struct {
		marks marks
		want  model.OptOut
		odd   bool
	}{
		{marks: marks{ours: "skip"}, want: model.OptOut{Key: ours, Skip: true}},
		{marks: marks{ours: " Wait"}, want: model.OptOut{Key: ours}},
		{marks: marks{ours: "never"}, odd: true},
		{marks: marks{clusterAPI: "skip", ours: "wait"}, want: model.OptOut{Key: clusterAPI, Skip: true}},
		{marks: marks{clusterAPI: "wait-completed"}, want: model.OptOut{Key: clusterAPI}},
		{marks: marks{clusterAPI: "WaitCompleted"}, want: model.OptOut{Key: clusterAPI}},
		{marks: marks{clusterAPI: "Skip"}, want: model.OptOut{Key: clusterAPI, Skip: true}},
		{marks: marks{clusterAPI: "later"}, odd: true},
		{marks: marks{karpenter: "true"}, want: model.OptOut{Key: karpenter}},
		{marks: marks{karpenter: "90m"}, want: model.OptOut{Key: karpenter, Until: epoch.Add(90 * time.Minute)}},
		{marks: marks{karpenter: "false"}},
		{marks: marks{karpenter: "1m", autoscaler: "false"}, want: model.OptOut{Key: autoscaler}},
		{marks: marks{autoscaler: "on-completion"}, want: model.OptOut{Key: autoscaler}},
		{marks: marks{autoscaler: "true"}},
	} {
		for _, meta := range []metav1.ObjectMeta{{Annotations: c.marks}, {Labels: c.marks}} {
			pod, _ := model.NewPod(&corev1.Pod{ObjectMeta: meta, Status: corev1.PodStatus{StartTime: &metav1.Time{Time: epoch}}})
			if pod.OptOut != c.want || (len(pod.Warnings) > 0) != c.odd {
				t.Errorf("%v: got %+v and %q", c.marks, pod.OptOut, pod.Warnings)
			}
		}
	}
}

func TestAnOrderThatIsNoIntegerIsReportedAndIgnored(t *testing.T) {
	pod, _ := model.NewPod(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"sluice/drain-order": "last"}},
		Spec:       corev1.PodSpec{Priority: new(int32(2_000_001_000))},
	})
	if pod.Order != 1000 || len(pod.Warnings) != 1 {
		t.Errorf("got order %d and %q", pod.Order, pod.Warnings)
	}
}
