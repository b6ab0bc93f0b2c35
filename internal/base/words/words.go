// Package words puts the API's values into words, so that the CLI and the console use the same ones.
// It escapes nothing: that is for whoever shows the text.
package words

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"
)

// Word spells an enum value for a sentence or a flag: OUTCOME_FORCE_DELETED is
// "force-deleted". A value from a later release stays a number.
func Word(value fmt.Stringer) string {
	_, name, known := strings.Cut(value.String(), "_")
	switch {
	case !known:
		return value.String()
	case name == "UNSPECIFIED":
		return ""
	}
	return strings.ToLower(strings.ReplaceAll(name, "_", "-"))
}

// Title spells an enum value as Kubernetes does in tables: "DisruptionBudget".
func Title(value fmt.Stringer) string {
	var out strings.Builder
	for part := range strings.FieldsFuncSeq(Word(value), func(r rune) bool { return r == '-' }) {
		out.WriteString(strings.ToUpper(part[:1]) + part[1:])
	}
	return out.String()
}

// Age shows a length of time as kubectl does. Clocks differ, so it may come in negative.
func Age(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

// ShortID returns as much of a random UUID as it takes to find it again. Other ids are kept whole.
func ShortID(id string) string {
	const random, length = 4, 8
	if parsed, err := uuid.Parse(id); err == nil && parsed.Version() == random && parsed.String() == id {
		return id[:length]
	}
	return id
}

// Quantity spells an amount as a pod's requests would.
func Quantity(name string, amount int64) string {
	switch {
	case name == "cpu":
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	case name == "memory", name == "ephemeral-storage", strings.HasPrefix(name, "hugepages-"):
		return resource.NewQuantity(amount, resource.BinarySI).String()
	default:
		return fmt.Sprint(amount)
	}
}

// Counted puts a number before a noun: "1 node", "2 nodes".
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Join is strings.Join without the empty parts.
func Join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
