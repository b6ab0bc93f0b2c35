package record

import (
	"cmp"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	Hash          string    `json:"hash,omitempty"`
	ReplicaSet    string    `json:"replicaSet"`
	ReplicaSetUID types.UID `json:"replicaSetUID"`
	// The pod may go once Want pods that match Selector have been Ready on other nodes for MinReadySeconds.
	Selector        string `json:"selector"`
	Want            int    `json:"want"`
	MinReadySeconds int32  `json:"minReadySeconds,omitempty"`

	// The first release wrote none of the fields below.

	// Deployment owns the pod while it is detached.
	Deployment    string    `json:"deployment,omitempty"`
	DeploymentUID types.UID `json:"deploymentUID,omitempty"`
	// SyncOptions is the value that the pod's own Argo CD annotation had.
	SyncOptions string `json:"syncOptions,omitempty"`
	// ServiceLabels are the labels that were removed to take the pod out of its Services and its PDB.
	ServiceLabels map[string]string `json:"serviceLabels,omitempty"`
	// Only a pod of the ReplicaSet that was created after SurplusAfter, by the API server's clock, may be
	// evicted to make way for this one. It is cleared before that eviction, so that there is no second.
	SurplusAfter time.Time `json:"surplusAfter,omitzero"`
}

// storedDetached keeps the hash under another key while there are ServiceLabels. The first release then
// takes the pod for one that is not detached, where it would otherwise give it back without those labels.
type storedDetached struct {
	Detached
	DisconnectedHash string `json:"disconnectedHash,omitempty"`
}

// OfPod reads a pod's record, or returns nil if the pod is not detached.
func OfPod(pod *corev1.Pod) *Detached {
	text, ok := pod.Annotations[DetachedKey]
	if !ok {
		return nil
	}
	var stored storedDetached
	err := json.Unmarshal([]byte(text), &stored)
	r := stored.Detached
	r.Hash = cmp.Or(r.Hash, stored.DisconnectedHash)
	switch {
	case r.TooNew():
		return &Detached{Version: r.Version}
	case err != nil || r.Hash == "":
		return nil
	default:
		return &r
	}
}

// TooNew reports whether a later release wrote the record. Nothing else of such a record is read.
func (r Detached) TooNew() bool { return r.Version > version }

// WriteTo stores the record in pod.
func (r Detached) WriteTo(pod *corev1.Pod) error {
	r.Version, r.SurplusAfter = version, r.SurplusAfter.UTC()
	stored := storedDetached{Detached: r}
	if len(r.ServiceLabels) > 0 {
		stored.Hash, stored.DisconnectedHash = "", r.Hash
	}
	text, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, DetachedKey, string(text))
	return nil
}
