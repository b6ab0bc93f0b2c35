package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxLabels bounds one change to a node's labels.
	maxLabels = 100
	// maxOwnLabels is how many an action or a cluster may have.
	maxOwnLabels = 16
)

// ParseLabels reads kubectl's syntax: key=value sets a label, and key- removes one.
func ParseLabels(args []string) (*sluicev1.LabelNode, error) {
	change := &sluicev1.LabelNode{Set: map[string]string{}}
	for _, arg := range args {
		key, value, set := strings.Cut(arg, "=")
		earlier, repeated := change.GetSet()[key]
		switch {
		case set && repeated && earlier != value:
			return nil, fmt.Errorf("label %s is given two values", quote(key))
		case set:
			change.Set[key] = value
		case strings.HasSuffix(arg, "-"):
			change.Remove = append(change.Remove, strings.TrimSuffix(arg, "-"))
		default:
			return nil, fmt.Errorf("label %s has no value: write key=value to set it, or key- to remove it", quote(arg))
		}
	}
	return change, nil
}

func validateLabelNode(l *sluicev1.LabelNode) error {
	if changes := len(l.GetSet()) + len(l.GetRemove()); changes == 0 || changes > maxLabels {
		return invalid("label_node", "must set or remove 1 to %d labels", maxLabels)
	}
	if err := validateLabelSet("label_node.set", l.GetSet()); err != nil {
		return err
	}
	for i, key := range l.GetRemove() {
		field := fmt.Sprintf("label_node.remove[%d]", i)
		if _, set := l.GetSet()[key]; set {
			return invalid(field, "%s is both set and removed", quote(key))
		}
		if err := validateLabelKey(field, key); err != nil {
			return err
		}
	}
	return nil
}

// ValidateLabels checks the labels of an action or a cluster, and returns a *FieldError.
func ValidateLabels(field string, labels map[string]string) error {
	if len(labels) > maxOwnLabels {
		return invalid(field, "has %d labels; the most is %d", len(labels), maxOwnLabels)
	}
	return validateLabelSet(field, labels)
}

func validateLabelSet(field string, labels map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if err := validateLabelKey(field, key); err != nil {
			return err
		}
		if value := labels[key]; len(validation.IsValidLabelValue(value)) > 0 {
			return invalid(field+"["+key+"]", "%s is not a label value: use at most 63 letters, digits, '-', '_' and '.', "+
				"with a letter or digit at each end", quote(value))
		}
	}
	return nil
}

func validateLabelKey(field, key string) error {
	if len(validation.IsQualifiedName(key)) > 0 {
		return invalid(field, "%s is not a label key, such as example.com/pool", quote(key))
	}
	return nil
}
