package calendar_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/calendar"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// allowed is the oracle. It lays each window out on a clock that never changes, and compares dates as numbers.
func allowed(c calendar.Calendar, t time.Time) bool {
	number := func(year int, month time.Month, day int) int { return year*10000 + int(month)*100 + day }
	for _, f := range c.Freezes {
		if today := number(t.In(f.Zone).Date()); number(f.From.Year, f.From.Month, f.From.Day) <= today && today <= number(f.To.Year, f.To.Month, f.To.Day) {
			return false
		}
	}
	for _, w := range c.Windows {
		_, offset := t.In(w.Zone).Zone()
		shown := t.UTC().Add(time.Duration(offset) * time.Second)
		for back := range 2 {
			day := shown.Truncate(24*time.Hour).AddDate(0, 0, -back)
			start, end := day.Add(time.Duration(w.Start)*time.Minute), day.Add(time.Duration(w.End)*time.Minute)
			if !end.After(start) {
				end = end.AddDate(0, 0, 1)
			}
			if w.Days.Has(day.Weekday()) && !shown.Before(start) && shown.Before(end) {
				return true
			}
		}
	}
	return len(c.Windows) == 0
}

func TestTheCalendarAgreesWithALookAtEveryMinute(t *testing.T) {
	// Santiago and Havana change their clocks at midnight, and Lord Howe by half an hour.
	zones := []string{"Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe"}
	const minutes = 6 * 24 * 60
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		home := must(calendar.ParseZone(zones[random.IntN(len(zones))]))
		_, change := time.Date(2026+random.IntN(3), time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, home).ZoneBounds()
		begin := change.Add(-2 * 24 * time.Hour)
		zone := func() *time.Location {
			return []*time.Location{home, home, must(calendar.ParseZone("Asia/Kathmandu"))}[random.IntN(3)]
		}
		// Most times are in the small hours, when clocks change.
		timeOfDay := func() calendar.TimeOfDay {
			return calendar.TimeOfDay(15 * random.IntN([]int{17, 17, 97}[random.IntN(3)]))
		}
		var c calendar.Calendar
		for range random.IntN(4) {
			if w, err := calendar.NewWindow(calendar.Days(random.IntN(128)), timeOfDay(), timeOfDay(), zone()); err == nil {
				c.Windows = append(c.Windows, w)
			}
		}
		for range random.IntN(3) {
			from := begin.AddDate(0, 0, random.IntN(4))
			date := func(t time.Time) calendar.Date { return must(calendar.ParseDate(t.Format(time.DateOnly))) }
			c.Freezes = append(c.Freezes, must(calendar.NewFreeze(date(from), date(from.Add(time.Duration(random.IntN(3))*24*time.Hour)), zone())))
		}

		// Going backwards, the next opening and closing are the last ones seen.
		end, next := begin.Add(minutes*time.Minute), map[bool]time.Time{}
		for at := end; !at.Before(begin); at = at.Add(-time.Minute) {
			open := allowed(c, at)
			next[open] = at
			if at.Minute()%15 != 0 && at.Minute()%15 != 14 {
				continue
			}
			if got := c.OpenAt(at.Add(59 * time.Second)); got != open {
				t.Fatalf("seed %d: %v is open at %s: %t", seed, c, at, got)
			}
			if random.IntN(40) > 0 {
				continue
			}
			for state, got := range map[bool]time.Time{true: c.NextOpening(at), false: c.NextClosing(at)} {
				if want, seen := next[state]; seen && !got.Equal(want) || !seen && !got.IsZero() && !got.After(end) {
					t.Fatalf("seed %d: from %s, %v is next open=%t at %s, want %s", seed, at, c, state, got, want)
				}
			}
		}
	}
}

func TestAnOpeningIsFoundBehindAFreezeOfYears(t *testing.T) {
	c := calendar.Calendar{
		Windows: []calendar.Window{must(calendar.ParseWindow("sat 22:00-04:00 Europe/Berlin"))},
		Freezes: []calendar.Freeze{{From: must(calendar.ParseDate("2026-01-01")), To: must(calendar.ParseDate("2039-12-31")), Zone: time.UTC}},
	}
	if got := c.Format(c.NextOpening(time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC))); got != "Sun 2040-01-01 01:00 CET" {
		t.Errorf("got %s", got)
	}
}

func TestWindowsReadAlikeHoweverTheyAreTyped(t *testing.T) {
	for want, texts := range map[string][]string{
		"sat 09:00-24:00 UTC":                         {"Sat 9:00-24:00 utc", "saturday 09:00 - 24:00 UTC", " SAT. 9am\u201324:00:00  UTC "},
		"mon,fri,sat,sun 22:00-00:30 Europe/Berlin":   {"fri-mon 10 PM-12:30am Europe/Berlin", "Mondays, Fr - Su 22:00-0:30 Europe/Berlin"},
		"mon,tue,wed,thu,fri,sat,sun 01:00-02:00 UTC": {"1:00-2:00 UTC", "tues-mon 1:00-2:00 UTC"},
		"sun 01:00-02:00 America/Port-au-Prince":      {"sun-sun 1:00-2:00 America/Port-au-Prince"},
	} {
		for _, text := range append(texts, want) {
			if w, err := calendar.ParseWindow(text); err != nil || w.String() != want {
				t.Errorf("%q reads as %v, %v", text, w, err)
			}
		}
	}
}

func TestAWindowInDoubtIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"sat 22:00-04:00":       "not a window",
		"s 22:00-04:00 UTC":     "not a day",
		"sat 22-4 UTC":          "not a time",
		"sat 22:00-24:01 UTC":   "not a time",
		"sat 13pm-04:00 UTC":    "not a time",
		"sat 24:00-04:00 UTC":   "cannot start at 24:00",
		"sat 04:00-4:00 UTC":    "empty or a whole day",
		"sat 22:00-04:00 Local": "not a time zone",
		"sat 22:00-04:00 CEST":  "not a time zone",
	} {
		if _, err := calendar.ParseWindow(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
