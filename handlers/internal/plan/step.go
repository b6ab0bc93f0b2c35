package plan

import (
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
)

// Op is a thing to do about one pod.
type Op int

// The operations.
const (
	// Evict asks for the pod to go, if its PDB agrees.
	Evict Op = iota + 1
	// Delete removes the pod past its PDB, with a grace period.
	Delete
	// Force removes the pod's object at once.
	Force
	// Replace detaches the pod from its ReplicaSet, if that is needed and safe.
	Replace
	// Locate asks whether another node can run the pod. A real drain asks only about the agent's own.
	Locate
	// Disconnect takes a detached pod out of its Services, if its eviction would be granted.
	Disconnect
	// Reconnect undoes that.
	Reconnect
	// Release gives a detached pod back to a ReplicaSet that wants no replicas, and so removes it.
	Release
)

// Step is one operation on one pod.
type Step struct {
	Op  Op
	Pod *model.Pod
	// Grace is in seconds. Nil means the pod's own.
	Grace *int64
	// PDB is the one whose disruption an eviction is expected to use.
	PDB *model.PDB
	// Covering are the PDBs that cover the pod.
	Covering []*model.PDB
	// For Replace: why the pod's PDB would refuse, how many healthy pods it requires, and the name of
	// a PDB that selects on the label to be removed.
	PDBState  model.PDBState
	Required  int
	PDBOnHash string

	// ExpectDenied marks an eviction that the PDBs, as they are seen, would refuse.
	ExpectDenied bool

	circumstances string
}

// Answer is how a step ended.
type Answer struct {
	Kind       model.AnswerKind
	By         string // The webhook's name.
	Message    string
	RetryAfter time.Duration

	// Detached says that a granted Replace has started a replacement.
	Detached bool
	// Disconnected says that a granted Disconnect has taken the pod out of a Service.
	Disconnected bool
	// Obstacle is why a needed replacement cannot come first, why a pod cannot leave its Services, or why
	// no node can run the agent.
	Obstacle string
}
