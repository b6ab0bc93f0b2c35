package policy

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/calendar"
	"github.com/sluice/sluice/internal/base/yamlfile"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Window is a time of the week in which disruptive actions may start.
type Window = calendar.Window

// Freeze is a run of days, the last included, on which no disruptive action may start.
type Freeze = calendar.Freeze

// Calendar is windows and freezes together. It says when they next open and close.
type Calendar = calendar.Calendar

// ParseWindow reads a window such as "sat 22:00-04:00 Europe/Berlin".
func ParseWindow(text string) (Window, error) { return calendar.ParseWindow(text) }

// Calendar returns the policy's windows and freezes.
func (p Policy) Calendar() Calendar { return Calendar{Windows: p.Windows, Freezes: p.Freezes} }

// State says whether the policy holds new work back at that time, whatever the state of the nodes.
func (p Policy) State(now time.Time) *v1.PolicyState {
	state, c := &v1.PolicyState{Paused: p.Paused}, p.Calendar()
	if c.OpenAt(now) {
		return state
	}
	state.Closure = &v1.Closure{Rule: "windows"}
	if c.FrozenAt(now) {
		state.Closure.Rule = "freezes"
	}
	if opening := c.NextOpening(now); !opening.IsZero() {
		state.Closure.OpenTime = timestamppb.New(opening)
	}
	return state
}

func readWindow(v yamlfile.Value) (Window, error) {
	if !v.IsMapping() {
		return readText(v, ParseWindow)
	}
	fields, err := readFields(v, []string{"start", "end", "timeZone"}, "days")
	if err != nil {
		return Window{}, err
	}
	days := calendar.EveryDay
	if list, set := fields["days"]; set {
		days = 0
		for _, item := range list.Items() {
			more, err := readText(item, calendar.ParseDays)
			if err != nil {
				return Window{}, err
			}
			days |= more
		}
	}
	start, startErr := readText(fields["start"], calendar.ParseTimeOfDay)
	end, endErr := readText(fields["end"], calendar.ParseTimeOfDay)
	zone, zoneErr := readText(fields["timeZone"], calendar.ParseZone)
	if err := cmp.Or(startErr, endErr, zoneErr); err != nil {
		return Window{}, err
	}
	window, err := calendar.NewWindow(days, start, end, zone)
	return window, at(v, err)
}

func writeWindow(w Window) string {
	return fmt.Sprintf("{days: [%s], start: %q, end: %q, timeZone: %s}", strings.ReplaceAll(w.Days.String(), ",", ", "), w.Start, w.End, w.Zone)
}

func readFreeze(v yamlfile.Value) (Freeze, error) {
	fields, err := readFields(v, []string{"from", "to", "timeZone"})
	if err != nil {
		return Freeze{}, err
	}
	from, fromErr := readText(fields["from"], calendar.ParseDate)
	to, toErr := readText(fields["to"], calendar.ParseDate)
	zone, zoneErr := readText(fields["timeZone"], calendar.ParseZone)
	if err := cmp.Or(fromErr, toErr, zoneErr); err != nil {
		return Freeze{}, err
	}
	freeze, err := calendar.NewFreeze(from, to, zone)
	return freeze, at(v, err)
}

func writeFreeze(f Freeze) string {
	return fmt.Sprintf("{from: %s, to: %s, timeZone: %s}", f.From, f.To, f.Zone)
}
