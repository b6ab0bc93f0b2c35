// Package calendar says when work is allowed: inside weekly windows, and outside freezes. It reads no clock.
//
// A window goes by what the clocks in its zone show. So the part of one that a clock change skips does not
// happen, and the part that it repeats happens twice.
package calendar

import (
	"fmt"
	"slices"
	"time"
)

// horizon is how far a search follows the windows. They repeat each week, and their zones' changes each year.
const horizon = 400 * 24 * time.Hour

// Window is a time of the week in which work is allowed.
type Window struct {
	// Days are those on which it starts.
	Days Days
	// Start is included and End is not. An End that is not after Start is on the next day.
	Start, End TimeOfDay
	Zone       *time.Location
}

// Contains reports whether the window is open at t.
func (w Window) Contains(t time.Time) bool {
	local := t.In(w.Zone)
	day, now := local.Weekday(), TimeOfDay(sinceMidnight(local)/time.Minute)
	if w.Start < w.End {
		return w.Days.Has(day) && w.Start <= now && now < w.End
	}
	return w.Days.Has(day) && w.Start <= now || w.Days.Has((day+6)%7) && now < w.End
}

// String returns the window as [ParseWindow] reads it.
func (w Window) String() string { return fmt.Sprintf("%s %s-%s %s", w.Days, w.Start, w.End, w.Zone) }

// Freeze is a run of whole days on which no work is allowed.
type Freeze struct {
	// From and To are both included.
	From, To Date
	Zone     *time.Location
}

func (f Freeze) String() string { return fmt.Sprintf("%s to %s %s", f.From, f.To, f.Zone) }

func (f Freeze) start() time.Time { return startOfDay(f.From.midnightUTC(), f.Zone) }
func (f Freeze) end() time.Time   { return startOfDay(f.To.midnightUTC().AddDate(0, 0, 1), f.Zone) }

// Contains reports whether the freeze holds at t.
func (f Freeze) Contains(t time.Time) bool { return t.Before(f.end()) && !t.Before(f.start()) }

// Calendar is open inside any of its windows, or always if it has none, but never inside a freeze.
type Calendar struct {
	Windows []Window
	Freezes []Freeze
}

// OpenAt reports whether work is allowed at t.
func (c Calendar) OpenAt(t time.Time) bool { return c.inWindow(t) && !c.FrozenAt(t) }

// FrozenAt reports whether t is inside a freeze.
func (c Calendar) FrozenAt(t time.Time) bool {
	return slices.ContainsFunc(c.Freezes, func(f Freeze) bool { return f.Contains(t) })
}

// NextOpening returns the first moment from t on at which the calendar is open, or zero if there is none.
func (c Calendar) NextOpening(t time.Time) time.Time {
	for {
		if t = c.firstWith(true, t); t.IsZero() {
			return t
		}
		i := slices.IndexFunc(c.Freezes, func(f Freeze) bool { return f.Contains(t) })
		if i < 0 {
			return t
		}
		t = c.Freezes[i].end()
	}
}

// NextClosing returns the first moment from t on at which the calendar is closed, or zero if there is none.
func (c Calendar) NextClosing(t time.Time) time.Time {
	if !c.OpenAt(t) {
		return t
	}
	closing := c.firstWith(false, t)
	for _, f := range c.Freezes {
		if start := f.start(); start.After(t) && (closing.IsZero() || start.Before(closing)) {
			closing = start
		}
	}
	return closing
}

// Format words a moment in the zone of the first window or freeze, which is the one that its author thinks in.
func (c Calendar) Format(t time.Time) string {
	zone := time.UTC
	if len(c.Windows) > 0 {
		zone = c.Windows[0].Zone
	} else if len(c.Freezes) > 0 {
		zone = c.Freezes[0].Zone
	}
	return t.In(zone).Format("Mon 2006-01-02 15:04 MST")
}

func (c Calendar) inWindow(t time.Time) bool {
	return len(c.Windows) == 0 || slices.ContainsFunc(c.Windows, func(w Window) bool { return w.Contains(t) })
}

// firstWith returns the first moment from t on that is inside a window, or outside all, or else zero.
func (c Calendar) firstWith(inside bool, t time.Time) time.Time {
	for last := t.Add(horizon); t.Before(last); {
		if c.inWindow(t) == inside {
			return t
		}
		next := last
		for _, w := range c.Windows {
			next = slices.MinFunc([]time.Time{next, nextStop(t, w.Zone, w.Start), nextStop(t, w.Zone, w.End)}, time.Time.Compare)
		}
		t = next
	}
	return time.Time{}
}

// nextStop returns the first moment after t at which the zone's clocks show that time, or are changed.
func nextStop(t time.Time, zone *time.Location, shown TimeOfDay) time.Time {
	local := t.In(zone)
	wait := time.Duration(shown)*time.Minute - sinceMidnight(local)
	if wait <= 0 {
		wait += 24 * time.Hour
	}
	if _, change := local.ZoneBounds(); change.After(t) && change.Before(t.Add(wait)) {
		return change
	}
	return t.Add(wait)
}

// startOfDay does not use time.Date, which is ambiguous in the zones that change their clocks at midnight.
func startOfDay(midnightUTC time.Time, zone *time.Location) time.Time {
	for t := midnightUTC.Add(-24 * time.Hour); ; t = nextStop(t, zone, 0) {
		if _, offset := t.In(zone).Zone(); !t.Add(time.Duration(offset) * time.Second).Before(midnightUTC) {
			return t
		}
	}
}

func sinceMidnight(t time.Time) time.Duration {
	hour, minute, second := t.Clock()
	return time.Duration((hour*60+minute)*60+second)*time.Second + time.Duration(t.Nanosecond())
}
