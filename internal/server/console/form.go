package console

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

// fields reads a form, and keeps the first thing that is wrong with it. What a value may be is for the API to say.
type fields struct {
	url.Values
	err error
}

func (f *fields) refuse(format string, args ...any) { f.err = cmp.Or(f.err, invalid(format, args...)) }

func (f *fields) text(name string) string { return strings.TrimSpace(f.Get(name)) }

// required is for the hidden fields that tie a confirmation to its plan.
func (f *fields) required(name string) string {
	if f.text(name) == "" {
		f.refuse("%s: is missing; go back to the plan, and confirm it there", name)
	}
	return f.text(name)
}

// checked accepts only what a checkbox sends, so that "false" in a link cannot turn an option on.
func (f *fields) checked(name string) bool {
	value := f.Get(name)
	if value != "" && value != "on" {
		f.refuse(`%s: must be "on" or left out, not %q`, name, value)
	}
	return value == "on"
}

func (f *fields) duration(name string) *durationpb.Duration {
	if f.text(name) == "" {
		return nil
	}
	d, err := time.ParseDuration(f.text(name))
	if err != nil {
		f.refuse("%s: %q is not a duration such as 90s, 10m or 2h", name, f.text(name))
	}
	return durationpb.New(d)
}

func (f *fields) number(name string) *int32 {
	if f.text(name) == "" {
		return nil
	}
	n, err := strconv.ParseInt(f.text(name), 10, 32)
	if err != nil {
		f.refuse("%s: %q is not a whole number", name, f.text(name))
	}
	return new(int32(n))
}

// choice returns the value of the option that a field names.
func choice[T any](f *fields, name string, options map[string]T) T {
	value, known := options[f.text(name)]
	if !known {
		f.refuse("%s: %q is not one of the choices", name, f.text(name))
	}
	return value
}

// only returns the named fields that have a value. A confirmation repeats them, and nothing else of the link that led to it.
func (f *fields) only(names ...string) map[string]string {
	values := map[string]string{}
	for _, name := range names {
		if f.text(name) != "" {
			values[name] = f.text(name)
		}
	}
	return values
}
