package record_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/record"
)

// Version 1, as clusters hold it. These strings never change: every later release must read them.
const (
	nodeV1 = `{"v":1,"action":"b","started":"2026-12-25T06:00:00.5Z","draining":true,"cordon":"a","loadBalancers":"b","noExecute":["dead"]}`
	podV1  = `{"v":1,"action":"a","hash":"5d4f","replicaSet":"web-5d4f","replicaSetUID":"u","selector":"app=web,pod-template-hash","want":2,"minReadySeconds":5}`
)

func changedNode(annotation string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Annotations: map[string]string{"sluice/record": annotation},
			Labels:      map[string]string{corev1.LabelNodeExcludeBalancers: "true"},
		},
		Spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: "dead", Effect: corev1.TaintEffectNoExecute}}},
	}
}

func TestVersion1OfANodesRecordIsReadWholeAndWrittenBack(t *testing.T) {
	node := changedNode(nodeV1)
	want := record.Node{
		Version: 1, Action: "b", Started: time.Date(2026, 12, 25, 6, 0, 0, 5e8, time.UTC), Draining: true,
		Cordon: "a", LoadBalancers: "b", NoExecute: []string{"dead"},
	}
	if diff := cmp.Diff(want, record.OfNode(node)); diff != "" {
		t.Error(diff)
	}
	if err := want.WriteTo(node); err != nil || node.Annotations[record.NodeKey] != nodeV1 {
		t.Errorf("wrote %s, %v", node.Annotations[record.NodeKey], err)
	}
}

func TestVersion1OfAPodsRecordIsReadWholeAndWrittenBack(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"sluice/detached-from": podV1}}}
	want := &record.Detached{
		Version: 1, Action: "a", Hash: "5d4f", ReplicaSet: "web-5d4f", ReplicaSetUID: "u",
		Selector: "app=web,pod-template-hash", Want: 2, MinReadySeconds: 5,
	}
	if diff := cmp.Diff(want, record.OfPod(pod)); diff != "" {
		t.Error(diff)
	}
	if err := want.WriteTo(pod); err != nil || pod.Annotations[record.DetachedKey] != podV1 {
		t.Errorf("wrote %s, %v", pod.Annotations[record.DetachedKey], err)
	}
}

func TestTheOptionalFieldsOfVersion1AreKept(t *testing.T) {
	const (
		nodeText = `{"v":1,"action":"b","draining":true,"heartbeat":"2026-12-25T06:00:20Z"}`
		podText  = `{"v":1,"action":"a","replicaSet":"web-h","replicaSetUID":"u","selector":"app=web","want":1,"deployment":"web",` +
			`"deploymentUID":"d","syncOptions":"Replace=true","serviceLabels":{"app":"web"},"surplusAfter":"2026-12-25T06:00:00Z","disconnectedHash":"h"}`
	)
	node := changedNode(nodeText)
	if err := record.OfNode(node).WriteTo(node); err != nil || node.Annotations[record.NodeKey] != nodeText {
		t.Errorf("wrote %s, %v", node.Annotations[record.NodeKey], err)
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{record.DetachedKey: podText}}}
	if err := record.OfPod(pod).WriteTo(pod); err != nil || pod.Annotations[record.DetachedKey] != podText {
		t.Errorf("wrote %s, %v", pod.Annotations[record.DetachedKey], err)
	}
}

func TestClaimsOnWhatHasBeenUndoneAreVoid(t *testing.T) {
	node := changedNode(nodeV1)
	node.Spec, node.Labels = corev1.NodeSpec{}, nil

	if r := record.OfNode(node); r.Cordon != "" || r.LoadBalancers != "" || len(r.NoExecute) > 0 || r.Draining || r.Action != "b" {
		t.Errorf("got %+v", r)
	}
}

func TestAGarbledRecordClaimsNothing(t *testing.T) {
	for _, text := range []string{"", "{", `{"v":1,"cordon":"a","started":7}`} {
		if diff := cmp.Diff(record.Node{}, record.OfNode(changedNode(text))); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}

func TestALaterVersionIsRecognisedWhateverItsShape(t *testing.T) {
	if !record.OfNode(changedNode(`{"v":2,"cordon":{"by":"a"}}`)).TooNew() {
		t.Error("a node's would be overwritten")
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{record.DetachedKey: `{"v":2,"hash":{"was":"h"}}`}}}
	if r := record.OfPod(pod); r == nil || !r.TooNew() {
		t.Errorf("a pod's is read as %+v", r)
	}
}
