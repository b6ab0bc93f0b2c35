package spec

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/labels"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Bounds on a spec, far above what a real one needs.
const (
	maxTextBytes     = 1024
	maxSelectorBytes = 4096
	maxTaints        = 100
	maxDuration      = 365 * 24 * time.Hour
)

// ErrUnsupported marks a spec that may be well-formed for a later release: it has a kind, a field or an
// enum value that this one does not know.
var ErrUnsupported = errors.New("unsupported by this release")

// FieldError says which field is wrong, by its path from the ActionSpec, and how.
type FieldError struct {
	Field   string
	Problem string

	unsupported bool
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Problem }

// Is makes errors.Is(err, ErrUnsupported) work.
func (e *FieldError) Is(target error) bool { return e.unsupported && target == ErrUnsupported }

func invalid(field, format string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// quote shows a user's text in an error, escaped and bounded.
func quote(text string) string { return strconv.Quote(Clip(text, 80)) }

// Validate returns a *FieldError for the first thing wrong with s.
func Validate(s *sluicev1.ActionSpec) error {
	if s == nil {
		return invalid("spec", "is required")
	}
	if err := ValidateKnown(s); err != nil {
		return err
	}
	return cmp.Or(
		kindOf(s).validate(s),
		validateTarget(s),
		validateDryRunWith(s),
		validateSupersede(s),
		ValidateNote("note", s.GetNote()),
	)
}

// ValidateDrain checks a drain's options. Like the other exported checks of one field, it returns a *FieldError.
func ValidateDrain(path string, d *sluicev1.DrainNode) error {
	if err := cmp.Or(
		ValidateDuration(path+".eviction_timeout", d.GetEvictionTimeout(), "to go straight to the fallback, set skip_eviction"),
		ValidateDuration(path+".delete_timeout", d.GetDeleteTimeout(), "to hardly wait, use 1s"),
		ValidateDuration(path+".max_grace_period", d.GetMaxGracePeriod(), "only FALLBACK_FORCE_DELETE uses zero grace"),
		ValidateDuration(path+".volume_timeout", d.GetVolumeTimeout(), "not to wait, set skip_volume_wait"),
		ValidateDuration(path+".load_balancer_hold", d.GetLoadBalancerHold(), "for no hold, leave it unset"),
		ValidateDuration(path+".skip_wait_for_delete_timeout", d.GetSkipWaitForDeleteTimeout(), "to wait for every pod, leave it unset"),
		ValidateDuration(path+".settle_time", d.GetSettleTime(), "to hardly wait, use 1ms"),
		ValidateDuration(path+".connection_drain", d.GetConnectionDrain(), "to keep pods in their Services, leave it unset"),
		ValidateDuration(path+".workload_timeout", d.GetWorkloadTimeout(), "not to wait, leave wait_for_workloads unset"),
		ValidateDuration(path+".deadline", d.GetDeadline(), "for a machine that is about to go, use 1s"),
		ValidateSelector(path+".pod_selector", d.GetPodSelector()),
	); err != nil {
		return err
	}
	switch {
	case DurationOr(d.GetMaxGracePeriod(), time.Second) < time.Second:
		return invalid(path+".max_grace_period", "must be at least 1s: Kubernetes counts grace in whole seconds")
	case d.GetSkipEviction() && d.GetFallback() < sluicev1.Fallback_FALLBACK_DELETE:
		return invalid(path+".skip_eviction", "needs fallback FALLBACK_DELETE or FALLBACK_FORCE_DELETE")
	case d.GetSkipEviction() && d.GetReplaceFirst():
		return invalid(path+".replace_first", "cannot go with skip_eviction, which leaves no time for a replacement")
	case d.GetSettleTime() != nil && !ReplacesFirst(d):
		return invalid(path+".settle_time", "needs replace_first")
	case d.GetWorkloadTimeout() != nil && !d.GetWaitForWorkloads():
		return invalid(path+".workload_timeout", "needs wait_for_workloads")
	case d.GetConnectionDrain() != nil && !ReplacesFirst(d):
		return invalid(path+".connection_drain", "needs replace_first: only a pod whose replacement serves can leave its Services")
	}
	return nil
}

func validatePool(p *sluicev1.DrainPool) error {
	if strings.TrimSpace(p.GetNodeSelector()) == "" {
		return invalid("drain_pool.node_selector", "is required; kubernetes.io/hostname selects every node")
	}
	if _, err := ParseLimit(p.GetMaxUnavailable()); err != nil {
		return invalid("drain_pool.max_unavailable", "%v", err)
	}
	return cmp.Or(
		ValidateSelector("drain_pool.node_selector", p.GetNodeSelector()),
		ValidateDrain("drain_pool.drain", p.GetDrain()),
		validateNoDeadline("drain_pool.drain", p.GetDrain()),
	)
}

// ValidateDuration accepts an unset duration. The hint names the way to get what zero may have meant.
func ValidateDuration(field string, d *durationpb.Duration, hint string) error {
	switch {
	case d == nil:
		return nil
	case d.CheckValid() != nil:
		return invalid(field, "is not a valid duration")
	case d.AsDuration() == 0:
		return invalid(field, "must not be zero; %s", hint)
	case d.AsDuration() < 0:
		return invalid(field, "must be positive, not %s", d.AsDuration())
	case d.AsDuration() > maxDuration:
		return invalid(field, "must be at most a year")
	}
	return nil
}

// ValidateSelector checks a label selector.
func ValidateSelector(field, selector string) error {
	if err := validateText(field, selector, maxSelectorBytes); err != nil {
		return err
	}
	if _, err := labels.Parse(selector); err != nil {
		return invalid(field, "%s is not a label selector: %s", quote(selector), Clip(err.Error(), 300))
	}
	return nil
}

// ValidateNote checks a short text for people.
func ValidateNote(field, text string) error { return validateText(field, text, maxTextBytes) }

func validateText(field, text string, maxBytes int) error {
	switch {
	case len(text) > maxBytes:
		return invalid(field, "is %d bytes long; the most is %d", len(text), maxBytes)
	case !utf8.ValidString(text):
		return invalid(field, "is not valid UTF-8")
	}
	return nil
}

// ValidateKnown refuses a spec with a field or enum value that this release was not built with.
// Protobuf would drop it silently, and it may be a safeguard that the sender relies on.
func ValidateKnown(s proto.Message) error { return findUnknown(s.ProtoReflect(), "") }

func findUnknown(m protoreflect.Message, prefix string) error {
	if raw := m.GetUnknown(); len(raw) > 0 {
		number, _, _ := protowire.ConsumeTag(raw)
		return unsupported(cmp.Or(strings.TrimSuffix(prefix, "."), "spec"), fmt.Sprintf("field number %d", number))
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !m.Has(field) || field.IsMap() { // The API's maps hold only text.
			continue
		}
		path := prefix + string(field.Name())
		if !field.IsList() {
			if err := findUnknownIn(field, m.Get(field), path); err != nil {
				return err
			}
			continue
		}
		list := m.Get(field).List()
		for j := range list.Len() {
			if err := findUnknownIn(field, list.Get(j), fmt.Sprintf("%s[%d]", path, j)); err != nil {
				return err
			}
		}
	}
	return nil
}

func findUnknownIn(field protoreflect.FieldDescriptor, value protoreflect.Value, path string) error {
	switch {
	case field.Message() != nil:
		return findUnknown(value.Message(), path+".")
	case field.Enum() != nil && field.Enum().Values().ByNumber(value.Enum()) == nil:
		return unsupported(path, fmt.Sprintf("value %d", value.Enum()))
	}
	return nil
}

func unsupported(field, what string) error {
	return &FieldError{Field: field, Problem: what + " is unknown to this release", unsupported: true}
}
