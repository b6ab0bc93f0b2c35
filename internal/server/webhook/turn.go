package webhook

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	eventsPerTurn  = 256
	requestsAtOnce = 16
	// turnLength is for how long a turn starts requests. It bounds what is sent twice after a crash.
	turnLength = time.Second
	// ownFault is the count of refusals which shows that the receiver has accepted other events while it refused this one.
	ownFault = 2
)

// A receiver that accepts nothing is sent two events at a time, with a pause in between. Those failures are not held against
// the events, so all of them are due once it is back. An event that a working receiver refuses backs off on its own.
var (
	receiverBackoff = backoff{first: 250 * time.Millisecond, factor: 2, most: 30 * time.Second}
	eventBackoff    = backoff{first: time.Second, factor: 4, most: time.Hour}
)

type backoff struct {
	first, most time.Duration
	factor      float64
}

// after returns the wait after so many failures, less a random part of up to half.
func (b backoff) after(failures int) time.Duration {
	full := min(float64(b.first)*math.Pow(b.factor, float64(failures-1)), float64(b.most))
	return time.Duration(full * (1 - rand.Float64()/2))
}

// A result is how one delivery has ended.
type result struct {
	event *Event
	err   error
}

// sendAll returns results in the order in which they came. It leaves the remaining events for the next turn once its
// time is up, the receiver asks for a pause, or as many deliveries in a row have failed as it makes at once.
// A delivery that ctx cuts short has no result.
func sendAll(ctx context.Context, events []*Event, send func(*Event) error) []result {
	var (
		mu       sync.Mutex
		results  []result
		failures int
		stop     bool
		sending  sync.WaitGroup
	)
	slots, end := make(chan struct{}, requestsAtOnce), time.Now().Add(turnLength)
	for _, event := range events {
		slots <- struct{}{}
		mu.Lock()
		stopping := stop || failures >= requestsAtOnce
		mu.Unlock()
		if stopping || ctx.Err() != nil || time.Now().After(end) {
			break
		}
		sending.Go(func() {
			defer func() { <-slots }()
			err := send(event)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				results, failures = append(results, result{event, nil}), 0
			case ctx.Err() == nil:
				results, failures = append(results, result{event, err}), failures+1
				stop = stop || requestedPause(err) > 0
			}
		})
	}
	sending.Wait()
	return results
}

// judge decides what follows from a turn's results, given how many turns in a row had failed before it.
func judge(failures int, results []result) Outcome {
	outcome := Outcome{Failures: failures}
	for _, r := range results {
		if r.err == nil {
			outcome.Accepted, outcome.Error = append(outcome.Accepted, r.event), ""
			continue
		}
		retry := Retry{Event: r.event}
		if failures == 0 || retry.Refusals >= ownFault || blamesEvent(r.err) {
			retry.Refusals++
			retry.After = eventBackoff.after(retry.Refusals)
		}
		outcome.Retries, outcome.Error = append(outcome.Retries, retry), describe(r.err)
	}
	switch {
	case len(outcome.Accepted) > 0:
		outcome.Failures = 0
	case slices.ContainsFunc(results, func(r result) bool { return blamesEvent(r.err) }):
		outcome.Failures, outcome.Pause = 0, receiverBackoff.first
	case len(outcome.Retries) > 0:
		outcome.Failures++
		outcome.Pause = receiverBackoff.after(outcome.Failures)
	}
	for _, r := range results {
		outcome.Pause = max(outcome.Pause, requestedPause(r.err))
	}
	return outcome
}
