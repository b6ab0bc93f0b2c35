// Package record is what Sluice stores in the cluster: one annotation on a node that it has changed,
// one on a pod that it has detached from its ReplicaSet, and the policy's hourly counts. They let any
// later agent resume or undo the work, so every release must read what earlier ones wrote.
package record

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// NodeKey is the annotation that holds a Node record.
	NodeKey = "sluice/record"
	// FieldManager names Sluice in managedFields.
	FieldManager = "sluice"

	version = 1
)

// Node says which changes on a node are Sluice's.
type Node struct {
	Version int `json:"v"`
	// Action is the latest drain, delete or cordon, and Started the time from which its timeouts count.
	Action  string    `json:"action,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Deletes is set if that action is a delete, which may then go on when the policy's window has closed.
	Deletes bool `json:"deletes,omitempty"`
	// Draining is set until that drain ends, so that a successor counts it before it is redelivered.
	Draining bool `json:"draining,omitempty"`
	// Heartbeat changes now and then while a replace-first drain runs, so that an agent can tell a drain
	// in another process from one that has died. Only its changes count, since clocks differ.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// Cordon and LoadBalancers name the actions that set the cordon and the load-balancer label.
	Cordon        string `json:"cordon,omitempty"`
	LoadBalancers string `json:"loadBalancers,omitempty"`
	// NoExecute lists the keys of the NoExecute taints that Sluice added.
	NoExecute []string `json:"noExecute,omitempty"`
	// Takeover is left by the latest action that supersedes, and lasts as long as the cordon. Earlier releases drop it.
	Takeover *Takeover `json:"takeover,omitempty"`
}

// Takeover tells the earlier actions on a node to leave it alone.
type Takeover struct {
	// By and Created are the action that supersedes, and when it was created.
	By      string    `json:"by"`
	Created time.Time `json:"created"`
	// From is the action that was at work on the node, if any.
	From string `json:"from,omitempty"`
}

// TakenOverBy reports whether the action is the latest to have taken the node over.
func (r Node) TakenOverBy(action string) bool { return r.Takeover != nil && r.Takeover.By == action }

// OfNode reads a node's record, without the claims that no longer hold. A missing or garbled record
// claims nothing.
func OfNode(node *corev1.Node) Node {
	var r Node
	if json.Unmarshal([]byte(node.Annotations[NodeKey]), &r) != nil && !r.TooNew() {
		return Node{}
	}
	if !node.Spec.Unschedulable {
		r.Cordon, r.Draining, r.Takeover = "", false, nil
	}
	if cordonedByOthers(node) {
		r.Cordon = ""
	}
	if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !excluded {
		r.LoadBalancers = ""
	}
	r.NoExecute = slices.DeleteFunc(r.NoExecute, func(key string) bool {
		return !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == key && t.Effect == corev1.TaintEffectNoExecute
		})
	})
	return r
}

// cordonedByOthers catches an admin who lifted Sluice's cordon and set their own while no agent was
// watching: the field then has another manager.
func cordonedByOthers(node *corev1.Node) bool {
	return slices.ContainsFunc(CordonManagers(node), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != FieldManager })
}

// CordonManagers returns the managedFields entries of those who have set spec.unschedulable.
func CordonManagers(node *corev1.Node) (entries []metav1.ManagedFieldsEntry) {
	for _, entry := range node.ManagedFields {
		if Manages(entry, "unschedulable") {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Manages reports whether a managedFields entry covers a field of this name.
func Manages(entry metav1.ManagedFieldsEntry, field string) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
}

// TooNew reports whether a later release wrote the record, in a format that this one would damage.
func (r Node) TooNew() bool { return r.Version > version }

// TooNewError says that a later release wrote an annotation, in a format that this one would damage.
type TooNewError struct{ Key, Object string }

func (e *TooNewError) Error() string {
	return "a later release of Sluice wrote the " + e.Key + " annotation on " + e.Object + "; upgrade this agent"
}

// Stage is how far an action has got with a node, as the node's record stores it.
type Stage int

// The stages.
const (
	// NotCordoned is before the action's cordon, and after it has restored the node.
	NotCordoned Stage = iota
	// Draining lasts from a drain's cordon until that drain ends.
	Draining
	// Cordoned comes after that, or straight after the cordon of an action that does not drain.
	Cordoned
)

// StageOf says how far an action has got.
func (r Node) StageOf(action string) Stage {
	switch {
	case r.Action != action:
		return NotCordoned
	case r.Draining:
		return Draining
	default:
		return Cordoned
	}
}

// WriteTo stores the record in node, or removes it if it has nothing to say.
func (r Node) WriteTo(node *corev1.Node) error {
	if r.Action == "" && r.Cordon == "" && r.LoadBalancers == "" && len(r.NoExecute) == 0 {
		delete(node.Annotations, NodeKey)
		return nil
	}
	r.Version, r.Started, r.Heartbeat = version, r.Started.UTC(), r.Heartbeat.UTC()
	if !r.Draining {
		r.Heartbeat = time.Time{}
	}
	if !node.Spec.Unschedulable {
		r.Takeover = nil
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, NodeKey, string(text))
	return nil
}
