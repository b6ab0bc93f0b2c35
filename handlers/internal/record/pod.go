package record

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// DetachedKey is the annotation that holds a Detached record.
	DetachedKey = "sluice/detached-from"
	// DetachedLabel marks the same pods, because annotations cannot be selected on.
	DetachedLabel = "sluice/detached"
)

// Detached says how to give a pod back to its ReplicaSet, and when its replacement counts as there.
type Detached struct {
	Version int    `json:"v"`
	Action  string `json:"action"`
	// Hash is the value of the pod-template-hash label that was removed.
	Hash          string    `json:"hash"`
	ReplicaSet    string    `json:"replicaSet"`
	ReplicaSetUID types.UID `json:"replicaSetUID"`
	// The pod may go once Want pods that match Selector have been Ready on other nodes for MinReadySeconds.
	Selector        string `json:"selector"`
	Want            int    `json:"want"`
	MinReadySeconds int32  `json:"minReadySeconds,omitempty"`
}

// OfPod reads a pod's record, or returns nil if the pod is not detached.
func OfPod(pod *corev1.Pod) *Detached {
	text, ok := pod.Annotations[DetachedKey]
	if !ok {
		return nil
	}
	var r Detached
	if json.Unmarshal([]byte(text), &r) != nil || r.Hash == "" {
		return nil
	}
	return &r
}

// Encode returns the annotation's value.
func (r Detached) Encode() (string, error) {
	r.Version = version
	text, err := json.Marshal(r)
	return string(text), err
}
