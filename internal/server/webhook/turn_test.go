package webhook

import (
	"context"
	"errors"
	"testing"
	"time"
)

var errRefused = errors.New("refused")

func TestWhoIsBlamedForAFailure(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failures, refusals         int
		othersAccepted             bool
		wantFailures, wantRefusals int
	}{
		"both, at first":                    {wantFailures: 1, wantRefusals: 1},
		"the event, if others are accepted": {othersAccepted: true, refusals: 4, wantRefusals: 5},
		"the receiver, once it is failing":  {failures: 7, refusals: 1, wantFailures: 8, wantRefusals: 1},
		"both, if the event is known to be": {failures: 7, refusals: ownFault, wantFailures: 8, wantRefusals: ownFault + 1},
	} {
		var results []result
		if c.othersAccepted {
			results = append(results, result{event: &Event{}})
		}
		got := judge(c.failures, append(results, result{&Event{Refusals: c.refusals}, errRefused}))
		retry := got.Retries[0]
		if got.Failures != c.wantFailures || (got.Pause > 0) != (c.wantFailures > 0) || got.Error != "refused" ||
			retry.Refusals != c.wantRefusals || (retry.After > 0) != (c.wantRefusals > c.refusals) {
			t.Errorf("%s: got %+v, with %d refusals", name, got, retry.Refusals)
		}
	}
	if got := judge(7, nil); got.Failures != 7 || got.Pause != 0 {
		t.Errorf("a turn with no delivery: got %+v", got)
	}
}

func TestBackoffGrowsToItsLimitWithJitter(t *testing.T) {
	t.Parallel()
	for failures, most := range map[int]time.Duration{1: time.Second, 3: 16 * time.Second, 7: time.Hour, 100_000: time.Hour} {
		waits := map[time.Duration]bool{}
		for range 100 {
			wait := eventBackoff.after(failures)
			if waits[wait] = true; wait < most/2 || wait > most {
				t.Fatalf("after %d failures it waits %s", failures, wait)
			}
		}
		if len(waits) == 1 {
			t.Errorf("after %d failures it always waits as long", failures)
		}
	}
}

func TestATurnEndsEarlyIfAllFails(t *testing.T) {
	t.Parallel()
	results := sendAll(t.Context(), make([]*Event, eventsPerTurn), func(*Event) error { return errRefused })
	if len(results) == 0 || len(results) >= 2*requestsAtOnce {
		t.Errorf("it made %d deliveries", len(results))
	}
}

func TestATurnEndsEarlyIfTheReceiverAsksForAPause(t *testing.T) {
	t.Parallel()
	events := make([]*Event, eventsPerTurn)
	for i := 1; i < len(events); i += 2 {
		events[i] = &Event{} // These are accepted, so that failures alone would not end the turn.
	}
	results := sendAll(t.Context(), events, func(event *Event) error {
		if event == nil {
			return &answerError{retryAfter: time.Minute}
		}
		return nil
	})
	if len(results) == 0 || len(results) > 3*requestsAtOnce {
		t.Errorf("it made %d deliveries", len(results))
	}
}

func TestStoppingIsNotHeldAgainstTheReceiver(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	if results := sendAll(ctx, make([]*Event, 3), func(*Event) error { stop(); return ctx.Err() }); len(results) > 0 {
		t.Errorf("got %v", results)
	}
}
