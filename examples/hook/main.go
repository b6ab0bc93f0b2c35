// Command hook is a rollout's hook for the local cluster of `make dev`, whose machines are
// simulated. Where a real hook would call a cloud's API, this one edits Nodes through $KUBECONFIG.
//
//	go build -o hook ./examples/hook
//	sluice rollout start -l pool=blue --replace --hook ./hook
//
// A task may be delivered twice, so all that it makes is named after SLUICE_TASK_ID.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// kubeletLabel, with the value "dead", takes a node away from the simulated kubelet.
const kubeletLabel = "sim/kubelet"

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// A task is about the machine of one node.
type task struct {
	api  corev1client.CoreV1Interface
	node string
	// key is the same in every delivery of the task.
	key string
}

func run() error {
	verbs := map[string]func(task, context.Context) error{"add": task.add, "remove": task.remove, "reboot": task.reboot}
	id, node, kubeconfig := os.Getenv("SLUICE_TASK_ID"), os.Getenv("SLUICE_NODE"), os.Getenv("KUBECONFIG")
	if len(os.Args) != 2 || verbs[os.Args[1]] == nil || id == "" || node == "" || kubeconfig == "" {
		return errors.New("usage: hook add|remove|reboot, with SLUICE_TASK_ID, SLUICE_NODE and KUBECONFIG set")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	api, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return verbs[os.Args[1]](task{api: api, node: node, key: fmt.Sprintf("%.4x", sha256.Sum256([]byte(id)))}, ctx)
}

// add creates a Node with the old one's labels. The simulated kubelet makes it Ready.
func (t task) add(ctx context.Context) error {
	nodeLabels, err := t.labels(ctx)
	if err != nil {
		return err
	}
	name := "node-" + t.key
	nodeLabels[corev1.LabelHostname] = name
	delete(nodeLabels, kubeletLabel)
	delete(nodeLabels, corev1.LabelNodeExcludeBalancers) // The old node's drain may have set it.
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: nodeLabels}, Spec: corev1.NodeSpec{ProviderID: "sim:///" + name}}
	if _, err := t.api.Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	fmt.Println("started", name)
	return nil
}

// labels returns the old node's. Without surge its Node has gone by now, and they come from the ConfigMap
// that remove has left, which stands in for a cloud's launch template.
func (t task) labels(ctx context.Context) (labels.Set, error) {
	node, err := t.simulatedNode(ctx)
	if err == nil {
		return labels.Merge(node.Labels, nil), nil
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}
	template, err := t.api.ConfigMaps(metav1.NamespaceSystem).Get(ctx, t.templateName(), metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("node %s has gone, and this hook did not remove it: %w", t.node, err)
	}
	return labels.ConvertSelectorToLabelsMap(template.Data["labels"])
}

func (t task) templateName() string { return "machine-" + t.node }

// remove switches the machine off: its kubelet stops, and its Node turns Unknown. The rollout deletes the Node.
func (t task) remove(ctx context.Context) error {
	node, err := t.simulatedNode(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	template := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: t.templateName()}, Data: map[string]string{"labels": labels.Set(node.Labels).String()}}
	if _, err := t.api.ConfigMaps(metav1.NamespaceSystem).Create(ctx, template, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return t.patch(ctx, fmt.Sprintf(`{"metadata": {"labels": {%q: "dead"}}, "status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": %q}]}}`,
		kubeletLabel, time.Now().UTC().Format(time.RFC3339)))
}

// reboot gives the Node a new boot id, as a kubelet does when its machine has started again.
func (t task) reboot(ctx context.Context) error {
	if _, err := t.simulatedNode(ctx); err != nil {
		return err
	}
	return t.patch(ctx, fmt.Sprintf(`{"status": {"nodeInfo": {"bootID": %q}}}`, t.key))
}

// simulatedNode refuses a real one, on which this hook would report work that it has not done.
func (t task) simulatedNode(ctx context.Context) (*corev1.Node, error) {
	node, err := t.api.Nodes().Get(ctx, t.node, metav1.GetOptions{})
	if err == nil && node.Status.NodeInfo.MachineID != "" {
		return nil, fmt.Errorf("node %s has a real machine, and this hook is only for simulated ones", t.node)
	}
	return node, err
}

func (t task) patch(ctx context.Context, patch string) error {
	_, err := t.api.Nodes().Patch(ctx, t.node, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	return err
}
