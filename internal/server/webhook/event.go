// Package webhook delivers the events that wait in the database's outbox, signed as the Standard Webhooks
// specification says. The database writes them itself, in the transaction of the change that they report.
//
// A replica works on a webhook in turns. For each it takes a lease on the webhook, sends some of its events, and stores
// what became of them. So replicas share the work, and a receiver that is down is tried by one of them at a time.
package webhook

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const secretBytes = 32

// Types lists the types of event. The schema's triggers spell them too.
func Types() []string {
	return []string{"action.finished", "action.stuck", "rollout.finished", "rollout.paused"}
}

// NewSecret returns a key to sign with, in the form that the specification's libraries read.
func NewSecret() string {
	key := make([]byte, secretBytes)
	_, _ = rand.Read(key) // It never fails.
	return "whsec_" + base64.StdEncoding.EncodeToString(key)
}

// An Event waits to be delivered to one webhook.
type Event struct {
	ID, Type string
	Time     time.Time
	// Refusals counts the failed deliveries that are held against it, and not only against its receiver.
	Refusals int
	// Data is the subject as it was at that time. It is nil if the stored copy cannot be decoded.
	Data *sluicev1.WebhookEventData
}

// body is the same for every delivery of the event.
func (e *Event) body() ([]byte, error) {
	text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(
		&sluicev1.WebhookEvent{Type: e.Type, Timestamp: timestamppb.New(e.Time), Data: e.Data})
	if err != nil {
		return nil, err
	}
	// protojson adds spaces that differ from one build to the next.
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}
