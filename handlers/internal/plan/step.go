package plan

import (
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Op is a thing to do about one pod.
type Op int

// The operations.
const (
	// Evict asks for the pod to go, if its budget agrees.
	Evict Op = iota + 1
	// Delete removes the pod past its budget, with a grace period.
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
	Pod *Pod
	// Grace is in seconds. Nil means the pod's own.
	Grace *int64
	// Budget is the budget from which an eviction is expected to take room.
	Budget *Budget
	// Covering are the budgets that cover the pod.
	Covering []*Budget
	// For Replace: how little room the pod's budget has, how many healthy pods it requires, and the name of
	// a budget that selects on the label to be removed.
	Squeeze      Squeeze
	Required     int
	BudgetOnHash string

	// LongShot marks an eviction that the budgets, as they are seen, would refuse.
	LongShot bool

	circumstances string
}

// Squeeze is how a budget stands to one more eviction. The zero value is that it allows it, or is short of
// healthy pods that may yet recover.
type Squeeze int

// The degrees of squeeze.
const (
	// Full means that it has no room although it has the healthy pods that it requires.
	Full Squeeze = iota + 1
	// Shut means that it would have none even with every pod healthy.
	Shut
)

// AnswerKind sorts the API server's answers by what they mean for a drain.
type AnswerKind int

// The kinds of answer. Only BudgetRefused and WebhookRefused can lead to a delete.
const (
	// Granted means that the step was done.
	Granted AnswerKind = iota + 1
	// BudgetRefused includes overlapping budgets.
	BudgetRefused
	// WebhookRefused means that an admission webhook or policy said no.
	WebhookRefused
	// WebhookDown means that a webhook could not be asked. That is an outage, not a refusal.
	WebhookDown
	// NamespaceTerminating means that the pod is going anyway.
	NamespaceTerminating
	// Unavailable is throttling, an outage, a conflict or a missing pod: the view will tell.
	Unavailable
	// Forbidden is a refusal by RBAC, which a starting API server also gives for a while.
	Forbidden
)

// Answer is how a step ended.
type Answer struct {
	Kind       AnswerKind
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

// Reason is the API's word for an answer that is no grant.
func (a Answer) Reason() sluicev1.Reason {
	switch a.Kind {
	case BudgetRefused:
		return sluicev1.Reason_REASON_DISRUPTION_BUDGET
	case WebhookRefused, WebhookDown:
		return sluicev1.Reason_REASON_WEBHOOK
	case NamespaceTerminating:
		return sluicev1.Reason_REASON_TERMINATING
	case Unavailable:
		return sluicev1.Reason_REASON_KUBERNETES_ERROR
	case Forbidden:
		return sluicev1.Reason_REASON_FORBIDDEN
	default:
		return noReason
	}
}
