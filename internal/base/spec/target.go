package spec

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// MaxNodes is the most nodes that one action names or reports on.
const MaxNodes = 1000

// IsProviderID tells a provider id, such as aws:///eu-west-1a/i-0abc, from a node's name.
func IsProviderID(text string) bool { return strings.Contains(text, "://") }

// AboutOneNode reports whether the action names its node, and does not pick nodes in a way of its own.
func AboutOneNode(s *sluicev1.ActionSpec) bool {
	return !slices.Contains([]string{KindDrainPool, KindInspect, KindPlan}, Kind(s)) && s.GetWaitForNodes().GetNodeSelector() == ""
}

// ByProviderID reports whether the action has only a provider id to find its node by.
func ByProviderID(s *sluicev1.ActionSpec) bool {
	return s.GetNodeName() == "" && s.GetProviderId() != ""
}

// LockKey is equal for the actions that have to take turns because they name their node in the same way. It is
// short printable text, and empty for a pool and for an action that changes nothing.
func LockKey(s *sluicev1.ActionSpec) string {
	switch {
	case ReadOnly(s):
		return ""
	case ByProviderID(s):
		return fmt.Sprintf("id:%x", sha256.Sum256([]byte(s.GetProviderId()))) // No node's name has a colon.
	default:
		return s.GetNodeName()
	}
}

func validateTarget(s *sluicev1.ActionSpec) error {
	if !AboutOneNode(s) {
		problem := fmt.Sprintf("must be empty for %s, which picks its nodes by node_selector", kindOf(s).field)
		switch {
		case s.GetNodeName() != "":
			return invalid("node_name", "%s", problem)
		case s.GetNodeUid() != "":
			return invalid("node_uid", "%s", problem)
		case s.GetProviderId() != "":
			return invalid("provider_id", "%s", problem)
		}
		return nil
	}
	var name error
	switch {
	case s.GetNodeName() != "":
		name = validateNodeName("node_name", s.GetNodeName())
	case s.GetProviderId() == "":
		return invalid("node_name", "is required, unless provider_id names the node")
	}
	return cmp.Or(
		name,
		validateText("node_uid", s.GetNodeUid(), maxTextBytes),
		validateText("provider_id", s.GetProviderId(), maxTextBytes),
	)
}

func validateNodeName(field, name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return invalid(field, "%s is not a node name: use at most 253 lower-case letters, digits, '-' and '.', "+
			"with a letter or digit at each end", quote(name))
	}
	return nil
}

// validateNodes accepts names and provider ids.
func validateNodes(field string, nodes []string) error {
	if len(nodes) > MaxNodes {
		return invalid(field, "has %d nodes; the most is %d", len(nodes), MaxNodes)
	}
	for i, node := range nodes {
		path := fmt.Sprintf("%s[%d]", field, i)
		err := validateText(path, node, maxTextBytes)
		if err == nil && !IsProviderID(node) {
			err = validateNodeName(path, node)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func validateDryRunWith(s *sluicev1.ActionSpec) error {
	if len(s.GetDryRunWith()) > 0 && (!s.GetDryRun() || Kind(s) != KindDrain && Kind(s) != KindDelete) {
		return invalid("dry_run_with", "is only for a dry run of drain_node or delete_node")
	}
	return validateNodes("dry_run_with", s.GetDryRunWith())
}
