package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/calendar"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxClusters        = 100
	defaultNodeTimeout = 20 * time.Minute
	defaultTaskTimeout = 30 * time.Minute
)

// Settings are a RolloutSpec with its defaults filled in, for one cluster.
type Settings struct {
	MaxSurge, MaxUnavailable, Canary, MaxFailures int
	Soak, NodeTimeout, TaskTimeout                time.Duration
	Calendar                                      calendar.Calendar
}

// SettingsOf reads a spec for a cluster in which the rollout has this many nodes.
func SettingsOf(s *sluicev1.RolloutSpec, nodes int) (Settings, error) {
	surge, surgeErr := limit("max_surge", cmp.Or(s.GetMaxSurge(), "0"), nodes)
	unavailable, unavailableErr := limit("max_unavailable", cmp.Or(s.GetMaxUnavailable(), "1"), nodes)
	settings := Settings{
		MaxSurge: surge, MaxUnavailable: unavailable, Canary: 1, MaxFailures: int(cmp.Or(s.GetMaxFailures(), 1)), Soak: s.GetSoak().AsDuration(),
		NodeTimeout: spec.DurationOr(s.GetNodeTimeout(), defaultNodeTimeout), TaskTimeout: spec.DurationOr(s.GetTaskTimeout(), defaultTaskTimeout),
	}
	if s.Canary != nil {
		settings.Canary = int(s.GetCanary())
	}
	if s.GetWindow() != "" {
		window, err := calendar.ParseWindow(s.GetWindow())
		if err != nil {
			return settings, fmt.Errorf("window: %w", err)
		}
		settings.Calendar.Windows = []calendar.Window{window}
	}
	return settings, cmp.Or(surgeErr, unavailableErr)
}

func limit(field, text string, nodes int) (int, error) {
	if strings.TrimSuffix(strings.TrimSpace(text), "%") == "0" {
		return 0, nil
	}
	parsed, err := spec.ParseLimit(text)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", field, err)
	}
	return parsed.Of(nodes), nil
}

// Validate returns the first thing wrong with a spec, starting with its field. The clusters' names are for the caller to check.
func Validate(s *sluicev1.RolloutSpec) error {
	if s == nil {
		return errors.New("spec: is required")
	}
	if err := cmp.Or(spec.ValidateKnown(s), validateParts(s)); err != nil {
		return err
	}
	settings, err := SettingsOf(s, 1)
	reboots := s.GetMode() == sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT
	switch clusters := s.GetClusters(); {
	case err != nil:
		return err
	case len(clusters) == 0 || len(clusters) > maxClusters:
		return fmt.Errorf("clusters: name at least one, and at most %d", maxClusters)
	case len(slices.Compact(slices.Sorted(slices.Values(clusters)))) < len(clusters):
		return errors.New("clusters: one is named twice")
	case s.GetMode() == sluicev1.RolloutMode_ROLLOUT_MODE_UNSPECIFIED:
		return errors.New("mode: is required")
	case s.GetManaged() && reboots:
		return errors.New("managed: cannot go with a reboot, which needs a task")
	case settings.MaxSurge > 0 && reboots:
		return errors.New("max_surge: cannot go with a reboot, which adds no machine")
	case settings.MaxSurge > 0 && s.GetManaged():
		return errors.New("max_surge: cannot go with managed, because only a task can add a machine before its old Node is deleted")
	case settings.MaxSurge+settings.MaxUnavailable == 0:
		return errors.New("max_unavailable: may be 0 only if max_surge is not")
	case settings.Canary < 0:
		return errors.New("canary: must not be negative")
	case settings.MaxFailures < 0:
		return errors.New("max_failures: must not be negative")
	case s.GetDrain().GetDeadline() != nil:
		return errors.New("drain.deadline: is not for a rollout, which takes no machine away until it is empty")
	case s.GetDrain().GetPodSelector() != "":
		return errors.New("drain.pod_selector: would leave pods on a machine that is to be switched off")
	}
	return nil
}

// validateParts checks what a rollout has in common with actions.
func validateParts(s *sluicev1.RolloutSpec) error {
	if strings.TrimSpace(s.GetNodeSelector()) == "" {
		return errors.New("node_selector: is required; kubernetes.io/hostname selects every node")
	}
	soak := s.GetSoak()
	if proto.Equal(soak, &durationpb.Duration{}) {
		soak = nil
	}
	return cmp.Or(
		spec.ValidateSelector("node_selector", s.GetNodeSelector()),
		spec.ValidateDrain("drain", Drain(s, true)),
		spec.ValidateDuration("soak", soak, ""),
		spec.ValidateDuration("node_timeout", s.GetNodeTimeout(), "to wait a year, use 8760h"),
		spec.ValidateDuration("task_timeout", s.GetTaskTimeout(), "to wait a year, use 8760h"),
		spec.ValidateNote("note", s.GetNote()),
		spec.ValidateNote("window", s.GetWindow()),
	)
}

// Drain is how a rollout drains a node. Unless its replacement is there already, the workloads may have no room
// until the node is back, so they are waited for later.
func Drain(s *sluicev1.RolloutSpec, surge bool) *sluicev1.DrainNode {
	drain := &sluicev1.DrainNode{}
	proto.Merge(drain, s.GetDrain())
	drain.RestoreOnFailure, drain.WaitForWorkloads, drain.ListWorkloads = true, surge, !surge
	if !surge {
		drain.WorkloadTimeout = nil
	}
	return drain
}
