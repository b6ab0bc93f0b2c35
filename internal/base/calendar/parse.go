package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // The images have no zone database.
)

// Days is a set of the days of the week.
type Days uint8

// EveryDay has all seven.
const EveryDay Days = 1<<7 - 1

// Has reports whether the day is in the set.
func (d Days) Has(day time.Weekday) bool { return d&(1<<day) != 0 }

// String lists the days from Monday on, as in "fri,sat".
func (d Days) String() string {
	var names []string
	for i := range time.Weekday(7) {
		if day := (i + 1) % 7; d.Has(day) {
			names = append(names, strings.ToLower(day.String()[:3]))
		}
	}
	return strings.Join(names, ",")
}

// dashes undoes what word processors make of a hyphen.
var dashes = strings.NewReplacer("\u2013", "-", "\u2014", "-")

// ParseDays reads days and ranges of days with commas between them, such as "Sat", "saturday,sunday" or "fri-mon".
func ParseDays(text string) (days Days, _ error) {
	for part := range strings.SplitSeq(dashes.Replace(text), ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstOK := parseDay(from)
		last, lastOK := parseDay(to)
		if !firstOK || !lastOK {
			return 0, fmt.Errorf("%.64q is not a day such as sat, or a range such as mon-fri", part)
		}
		for days |= 1 << first; first != last; days |= 1 << first {
			first = (first + 1) % 7
		}
	}
	return days, nil
}

// parseDay takes any start of a day's English name that has two letters or more, which no two days share.
func parseDay(text string) (time.Weekday, bool) {
	text = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(text), "."))
	for day := range time.Weekday(7) {
		if len(text) >= 2 && strings.HasPrefix(strings.ToLower(day.String())+"s", text) {
			return day, true
		}
	}
	return 0, false
}

// TimeOfDay is what a clock shows, in minutes from 00:00 to 24:00.
type TimeOfDay int

const endOfDay TimeOfDay = 24 * 60

func (t TimeOfDay) String() string { return fmt.Sprintf("%02d:%02d", int(t)/60, int(t)%60) }

var timePattern = regexp.MustCompile(`^(\d\d?)(?::([0-5]\d)(?::00)?)? ?([ap]m)?$`)

// ParseTimeOfDay reads a time such as "9:00", "22:30", "24:00" or "10pm". It refuses a bare number, which is what
// some YAML tools make of 22:00.
func ParseTimeOfDay(text string) (TimeOfDay, error) {
	bad := fmt.Errorf(`%.64q is not a time of day from "00:00" to "24:00"`, text)
	parts := timePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil || parts[2]+parts[3] == "" {
		return 0, bad
	}
	hour, _ := strconv.Atoi(parts[1]) // The pattern lets only digits through.
	minute, _ := strconv.Atoi(cmp.Or(parts[2], "0"))
	if parts[3] != "" {
		if hour < 1 || hour > 12 {
			return 0, bad
		}
		if hour %= 12; parts[3] == "pm" {
			hour += 12
		}
	}
	if t := TimeOfDay(hour*60 + minute); t <= endOfDay {
		return t, nil
	}
	return 0, bad
}

// Date is a day, in no zone.
type Date struct {
	Year  int
	Month time.Month
	Day   int
}

func (d Date) midnightUTC() time.Time { return time.Date(d.Year, d.Month, d.Day, 0, 0, 0, 0, time.UTC) }

func (d Date) String() string { return d.midnightUTC().Format(time.DateOnly) }

// ParseDate reads a date with the year first. Any other order can be read in two ways.
func ParseDate(text string) (Date, error) {
	t, err := time.Parse("2006-1-2", strings.ReplaceAll(strings.TrimSpace(text), "/", "-"))
	if err != nil {
		return Date{}, fmt.Errorf("%.64q is not a date such as 2026-12-20, with the year first and no time", text)
	}
	return Date{t.Year(), t.Month(), t.Day()}, nil
}

// ParseZone reads the name of a zone, such as "Europe/Berlin" or "UTC".
func ParseZone(text string) (*time.Location, error) {
	if text = strings.TrimSpace(text); strings.EqualFold(text, "UTC") {
		return time.UTC, nil
	}
	// The first three mean this machine's zone or none, and so would differ from one program to the next.
	if zone, err := time.LoadLocation(text); text != "" && text != "Local" && text != "localtime" && err == nil {
		return zone, nil
	}
	return nil, fmt.Errorf("%.64q is not a time zone's name, such as Europe/Berlin, America/New_York or UTC", text)
}

// NewWindow refuses a window whose meaning is in doubt.
func NewWindow(days Days, start, end TimeOfDay, zone *time.Location) (Window, error) {
	switch {
	case days == 0:
		return Window{}, errors.New("a window needs at least one day")
	case start == endOfDay:
		return Window{}, errors.New("a window cannot start at 24:00; write 00:00, and the next day")
	case start == end:
		return Window{}, fmt.Errorf("a window that starts and ends at %s could be empty or a whole day; a whole day is from 00:00 to 24:00", start)
	}
	return Window{days, start, end, zone}, nil
}

// NewFreeze refuses a freeze that ends before it starts.
func NewFreeze(from, to Date, zone *time.Location) (Freeze, error) {
	if to.midnightUTC().Before(from.midnightUTC()) {
		return Freeze{}, fmt.Errorf("the last day, %s, is before the first, %s", to, from)
	}
	return Freeze{from, to, zone}, nil
}

var windowPattern = regexp.MustCompile(`^(\D*)(\d[^-]*)-(.*)\s(\S+)$`)

// ParseWindow reads a window from one line, such as "sat 22:00-04:00 Europe/Berlin". With no days, it is for every day.
func ParseWindow(text string) (Window, error) {
	parts := windowPattern.FindStringSubmatch(strings.TrimSpace(dashes.Replace(text)))
	if parts == nil {
		return Window{}, fmt.Errorf(`%.64q is not a window such as "sat 22:00-04:00 Europe/Berlin"`, text)
	}
	days, daysErr := ParseDays(cmp.Or(parts[1], EveryDay.String()))
	start, startErr := ParseTimeOfDay(parts[2])
	end, endErr := ParseTimeOfDay(parts[3])
	zone, zoneErr := ParseZone(parts[4])
	if err := cmp.Or(daysErr, startErr, endErr, zoneErr); err != nil {
		return Window{}, err
	}
	return NewWindow(days, start, end, zone)
}
