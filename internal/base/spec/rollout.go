package spec

import (
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// These check the fields that a RolloutSpec has in common with an ActionSpec. Each returns a *FieldError.

// ValidateKnown refuses a field or an enum value that this release does not know.
func ValidateKnown(s *sluicev1.RolloutSpec) error { return findUnknown(s.ProtoReflect(), "") }

// ValidateDrain checks a drain's options.
func ValidateDrain(field string, d *sluicev1.DrainNode) error { return validateDrain(field, d) }

// ValidateSelector checks a label selector.
func ValidateSelector(field, selector string) error { return validateSelector(field, selector) }

// ValidateNote checks a short text.
func ValidateNote(field, text string) error { return validateText(field, text, maxTextBytes) }

// ValidateDuration accepts an unset duration. The hint names the way to get what zero may have meant.
func ValidateDuration(field string, d *durationpb.Duration, hint string) error {
	return validateDuration(field, d, hint)
}
