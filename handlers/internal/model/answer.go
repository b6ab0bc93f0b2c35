package model

import sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

// AnswerKind sorts the API server's answers by what they mean for a drain.
type AnswerKind int

// The kinds of answer. Only PDBRefused and WebhookRefused can lead to a delete, unless a deadline does.
const (
	// Granted means that the request was carried out.
	Granted AnswerKind = iota + 1
	// PDBRefused includes a pod that several PDBs select.
	PDBRefused
	// WebhookRefused means that an admission webhook or policy said no.
	WebhookRefused
	// WebhookDown means that a webhook could not be asked. That is an outage, not a refusal.
	WebhookDown
	// NamespaceTerminating means that the pod is going anyway.
	NamespaceTerminating
	// Unavailable is throttling, an outage, a conflict or a missing pod: the watch will tell which.
	Unavailable
	// Forbidden is a refusal by RBAC, which a starting API server also gives for a while.
	Forbidden
)

// Reason is the API's word for an answer that is no grant.
func (k AnswerKind) Reason() sluicev1.Reason { return answerReasons[k] }

var answerReasons = [...]sluicev1.Reason{
	PDBRefused:           sluicev1.Reason_REASON_DISRUPTION_BUDGET,
	WebhookRefused:       sluicev1.Reason_REASON_WEBHOOK,
	WebhookDown:          sluicev1.Reason_REASON_WEBHOOK,
	NamespaceTerminating: sluicev1.Reason_REASON_TERMINATING,
	Unavailable:          sluicev1.Reason_REASON_KUBERNETES_ERROR,
	Forbidden:            sluicev1.Reason_REASON_FORBIDDEN,
}
