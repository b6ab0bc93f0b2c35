// Package timeline keeps the list of events of an action or a rollout short.
package timeline

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// MaxEvents is the most that a timeline has.
	MaxEvents = 40
	// keptFirst is how many events at the start are never dropped.
	keptFirst       = 10
	maxMessageBytes = 300
)

// New returns an event whose message is short enough to store.
func New(at time.Time, kind sluicev1.EventKind, by, message string) *sluicev1.Event {
	return &sluicev1.Event{Time: timestamppb.New(at), Kind: kind, By: by, Message: spec.Clip(message, maxMessageBytes)}
}

// Add returns a timeline with one more event, and leaves the one given as it is.
func Add(events []*sluicev1.Event, event *sluicev1.Event) []*sluicev1.Event {
	return Trim(append(slices.Clip(events), event))
}

// Trim drops old events, in place, until there are MaxEvents. It never drops the first
// of a kind, so that a flood of deliveries cannot hide that pods were forced.
func Trim(events []*sluicev1.Event) []*sluicev1.Event {
	for i := keptFirst; len(events) > MaxEvents && i < len(events)-1; {
		if !Has(events[:i], events[i].GetKind()) {
			i++
			continue
		}
		next := proto.CloneOf(events[i+1])
		next.DroppedBefore += events[i].GetDroppedBefore() + 1
		events = slices.Replace(events, i, i+2, next)
	}
	return events
}

// Has reports whether there is an event of this kind.
func Has(events []*sluicev1.Event, kind sluicev1.EventKind) bool { return Latest(events, kind) != nil }

// Latest returns the last event of this kind, or nil.
func Latest(events []*sluicev1.Event, kind sluicev1.EventKind) *sluicev1.Event {
	for _, event := range slices.Backward(events) {
		if event.GetKind() == kind {
			return event
		}
	}
	return nil
}
