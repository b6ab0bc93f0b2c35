//go:build linux && realnodes

package traffic

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Move is what happened during one drain.
type Move struct {
	Method Method
	// Start is when the drain's command was started.
	Start    time.Time
	Requests []Request
	Events   []Event
}

// Lost counts the requests that got no answer.
func (m Move) Lost() (count int) {
	for _, r := range m.Requests {
		if r.Err != nil {
			count++
		}
	}
	return count
}

// String is one line and, if a request was lost, the trace.
func (m Move) String() string {
	line := fmt.Sprintf("%s: lost %d of %d", m.Method.Name, m.Lost(), len(m.Requests))
	if m.Lost() == 0 {
		return line
	}
	return line + "\n" + m.Trace()
}

// Trace lists the lost requests among the move's events, in seconds from its
// start. Requests that were lost in a row, in the same way, share a line.
func (m Move) Trace() string {
	events := slices.Concat(m.Events, m.answers())
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	var b strings.Builder
	line := func(at time.Time, what string) { fmt.Fprintf(&b, "  %+7.3f  %s\n", at.Sub(m.Start).Seconds(), what) }
	for rest := m.Requests; len(rest) > 0; {
		for len(events) > 0 && !events[0].Time.After(rest[0].Sent) {
			line(events[0].Time, events[0].What)
			events = events[1:]
		}
		n, cause := 1, causeOf(rest[0].Err)
		for n < len(rest) && causeOf(rest[n].Err) == cause && (len(events) == 0 || rest[n].Sent.Before(events[0].Time)) {
			n++
		}
		if cause != "" {
			line(rest[0].Sent, fmt.Sprintf("LOST %d, the last at %+.3f: %s", n, rest[n-1].Sent.Sub(m.Start).Seconds(), cause))
		}
		rest = rest[n:]
	}
	for _, event := range events {
		line(event.Time, event.What)
	}
	return strings.TrimSuffix(b.String(), "\n")
}

// answers shows when kube-proxy's rules changed, by who answered.
func (m Move) answers() (events []Event) {
	first, last := map[string]time.Time{}, map[string]time.Time{}
	for _, r := range m.Requests {
		if r.Err == nil {
			if last[r.Pod] = r.Sent; first[r.Pod].IsZero() {
				first[r.Pod] = r.Sent
			}
		}
	}
	for pod := range first {
		if first[pod].Before(m.Start) {
			events = append(events, Event{last[pod], "the last request that the old pod answered"})
		} else {
			events = append(events, Event{first[pod], "the first request that the replacement answered"})
		}
	}
	return events
}

// causeOf leaves out the addresses, which differ for each request.
func causeOf(err error) string {
	if err == nil {
		return ""
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if os.IsTimeout(err) {
		return "no answer in " + requestTimeout.String()
	}
	return err.Error()
}
