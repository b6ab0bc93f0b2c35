package spec

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The kinds of action, as the policy file and metrics spell them.
const (
	KindDrain     = "drain"
	KindDelete    = "delete"
	KindTaint     = "taint"
	KindUncordon  = "uncordon"
	KindDrainPool = "drainPool"
	KindCordon    = "cordon"
	KindLabel     = "label"
	KindInspect   = "inspect"
	KindPlan      = "plan"
	KindWait      = "wait"
)

type kind struct {
	name     string
	field    protoreflect.Name // In the oneof "kind" of ActionSpec.
	validate func(*sluicev1.ActionSpec) error
}

// kinds has one row for each kind of action.
var kinds = []kind{
	{KindDrain, "drain_node", func(s *sluicev1.ActionSpec) error { return ValidateDrain("drain_node", s.GetDrainNode()) }},
	{KindDelete, "delete_node", func(s *sluicev1.ActionSpec) error {
		return ValidateDrain("delete_node.drain", s.GetDeleteNode().GetDrain())
	}},
	{KindTaint, "taint_node", func(s *sluicev1.ActionSpec) error { return validateTaintNode(s.GetTaintNode()) }},
	{KindUncordon, "uncordon_node", func(*sluicev1.ActionSpec) error { return nil }},
	{KindDrainPool, "drain_pool", func(s *sluicev1.ActionSpec) error { return validatePool(s.GetDrainPool()) }},
	{KindCordon, "cordon_node", func(*sluicev1.ActionSpec) error { return nil }},
	{KindLabel, "label_node", func(s *sluicev1.ActionSpec) error { return validateLabelNode(s.GetLabelNode()) }},
	{KindInspect, "inspect_nodes", func(s *sluicev1.ActionSpec) error { return validateInspect(s.GetInspectNodes()) }},
	{KindPlan, "plan_removal", func(s *sluicev1.ActionSpec) error { return validatePlan(s.GetPlanRemoval()) }},
	{KindWait, "wait_for_nodes", func(s *sluicev1.ActionSpec) error { return validateWait(s.GetWaitForNodes()) }},
}

// Kinds returns the name of every kind of action.
func Kinds() []string {
	names := make([]string, len(kinds))
	for i, k := range kinds {
		names[i] = k.name
	}
	return names
}

// Kind names the kind of action, or returns "" if it has none that this release knows.
func Kind(s *sluicev1.ActionSpec) string { return kindOf(s).name }

// ReadOnly reports whether the action writes nothing to the cluster. Such an action takes no node's lock,
// waits behind no other action, and ignores a paused policy.
func ReadOnly(s *sluicev1.ActionSpec) bool {
	return s.GetDryRun() || slices.Contains([]string{KindInspect, KindPlan, KindWait}, Kind(s))
}

func kindOf(s *sluicev1.ActionSpec) kind {
	message := s.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().ByName("kind"))
	for _, k := range kinds {
		if field != nil && k.field == field.Name() {
			return k
		}
	}
	return kind{validate: missingKind}
}

func missingKind(*sluicev1.ActionSpec) error {
	fields := make([]string, len(kinds))
	for i, k := range kinds {
		fields[i] = string(k.field)
	}
	last := len(fields) - 1
	return invalid("kind", "set one of %s and %s", strings.Join(fields[:last], ", "), fields[last])
}
