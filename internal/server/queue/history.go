package queue

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/timeline"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	eventCreated   = sluicev1.EventKind_EVENT_KIND_CREATED
	eventDelivered = sluicev1.EventKind_EVENT_KIND_DELIVERED
	eventStarted   = sluicev1.EventKind_EVENT_KIND_STARTED
	eventBlocked   = sluicev1.EventKind_EVENT_KIND_BLOCKED
	eventForced    = sluicev1.EventKind_EVENT_KIND_FORCED
	eventRequeued  = sluicev1.EventKind_EVENT_KIND_REQUEUED
	eventCanceled  = sluicev1.EventKind_EVENT_KIND_CANCEL_REQUESTED
	eventEnded     = sluicev1.EventKind_EVENT_KIND_ENDED
)

// note adds an event to the action's timeline.
func (r *Record) note(now time.Time, kind sluicev1.EventKind, by, message string) {
	r.Action.Timeline = timeline.Add(r.Action.GetTimeline(), timeline.New(now, kind, by, message))
}

// agent names the agent that was last given the action.
func (r *Record) agent() string {
	return timeline.Latest(r.Action.GetTimeline(), eventDelivered).GetBy()
}

// noteBlocked records each reason once, since a drain may go back and forth between two for every pod.
func (r *Record) noteBlocked(now time.Time) {
	status := r.Action.GetStatus()
	main := ObstaclesIn(status)
	if main.none() && status.GetReason() == sluicev1.Reason_REASON_NO_ROOM {
		main = Obstacles{Reason: status.GetReason(), Message: status.GetMessage()}
	}
	known := slices.ContainsFunc(r.Action.GetTimeline(), func(e *sluicev1.Event) bool { return e.GetKind() == eventBlocked && e.GetReason() == main.Reason })
	if !known && !main.none() {
		event := timeline.New(now, eventBlocked, r.agent(), main.Message)
		event.Reason = main.Reason
		r.Action.Timeline = timeline.Add(r.Action.GetTimeline(), event)
	}
}

// noteForced records the first report of a pod that was deleted and not evicted.
func (r *Record) noteForced(now time.Time) {
	status := r.Action.GetStatus()
	if spec.ReadOnly(r.Action.GetSpec()) || timeline.Has(r.Action.GetTimeline(), eventForced) {
		return
	}
	deletes := []sluicev1.Outcome{sluicev1.Outcome_OUTCOME_DELETED, sluicev1.Outcome_OUTCOME_FORCE_DELETED}
	for _, pod := range status.GetPods() {
		if slices.Contains(deletes, pod.GetOutcome()) || slices.Contains(deletes, pod.GetNextOutcome()) {
			r.note(now, eventForced, r.agent(), "began to delete pods, with "+pod.GetNamespace()+"/"+pod.GetName())
			return
		}
	}
	if status.GetCounts().GetDeleted() > 0 || status.GetCounts().GetForceDeleted() > 0 {
		r.note(now, eventForced, r.agent(), "began to delete pods")
	}
}

func ending(status *sluicev1.Status) string {
	state := spec.EnumName(status.GetState())
	if status.GetMessage() == "" || status.GetState() == sluicev1.State_STATE_SUCCEEDED {
		return state
	}
	return state + ": " + status.GetMessage()
}

// wholeTimeline adds the events that only the action's own fields record. Its creation is never stored as an event.
// Its start and its end are missing if a replica of an earlier release, or Tx.EndUndelivered, stored them.
func wholeTimeline(action *sluicev1.Action) []*sluicev1.Event {
	events := slices.Concat([]*sluicev1.Event{{Time: action.GetCreateTime(), Kind: eventCreated, By: action.GetCreatedBy()}}, action.GetTimeline())
	if start := action.GetStartTime(); start != nil && !timeline.Has(events, eventStarted) {
		events = append(events, &sluicev1.Event{Time: start, Kind: eventStarted})
		slices.SortStableFunc(events, func(a, b *sluicev1.Event) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
	}
	if finish := action.GetFinishTime(); finish != nil && !timeline.Has(events, eventEnded) {
		events = append(events, timeline.New(finish.AsTime(), eventEnded, "", ending(action.GetStatus())))
	}
	return timeline.Trim(events)
}
