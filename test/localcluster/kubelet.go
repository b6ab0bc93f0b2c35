package localcluster

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Annotations by which a pod tells the simulated kubelet how to behave. A
// change to the pod restarts a delay that is under way.
const (
	// StartAnnotation is a Go duration: how long the pod stays Pending on its node.
	StartAnnotation = "sim/start"
	// StopAnnotation is a Go duration: how long the pod takes to go once it is
	// deleted. Unlike a real kubelet, kwok does not cut it short at the grace period.
	StopAnnotation = "sim/stop"
	// UnreadyAnnotation, with any value, makes the pod run without turning Ready.
	UnreadyAnnotation = "sim/unready"
)

const kubeletKey, kubeletDead = "sim/kubelet", "dead"

// SetNodeReady sets the node's Ready condition, which then stays as it is. Its
// pods keep running, starting and stopping.
func (c *Cluster) SetNodeReady(ctx context.Context, node string, status corev1.ConditionStatus) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q,"reason":"Simulated","lastTransitionTime":%q}]}}`,
		status, time.Now().UTC().Format(time.RFC3339))
	_, err := c.Client.CoreV1().Nodes().PatchStatus(ctx, node, patch)
	return err
}

// KillKubelet takes the node away from kwok and sets its Ready condition to
// Unknown. From then on no pod starts there, and a deleted one stays terminating.
func (c *Cluster) KillKubelet(ctx context.Context, node string) error {
	mark := func(field string) []byte {
		return fmt.Appendf(nil, `{"metadata":{%q:{%q:%q}}}`, field, kubeletKey, kubeletDead)
	}
	if _, err := c.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, mark("labels"), metav1.PatchOptions{}); err != nil {
		return err
	}
	// kwok could hear of a pod's deletion before it hears of the node's label.
	// A mark on the pod itself arrives in order.
	pods, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		_, err := c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, mark("annotations"), metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return c.SetNodeReady(ctx, node, corev1.ConditionUnknown)
}
