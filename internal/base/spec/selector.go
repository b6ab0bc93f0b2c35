package spec

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

const maxSelectorValues = 50

// ParseSelector reads a selector for the labels of actions or clusters. One that is empty has no requirements.
func ParseSelector(field, text string) ([]labels.Requirement, error) {
	if err := ValidateSelector(field, text); err != nil {
		return nil, err
	}
	requirements, _ := labels.ParseToRequirements(text) // It has just been parsed.
	if text != "" && len(requirements) == 0 {
		return nil, invalid(field, "is only spaces; leave it out to select everything")
	}
	values := 0
	for _, r := range requirements {
		if r.Operator() == selection.GreaterThan || r.Operator() == selection.LessThan {
			return nil, invalid(field, "cannot compare with < or >")
		}
		values += max(len(r.ValuesUnsorted()), 1)
	}
	if values > maxSelectorValues {
		return nil, invalid(field, "may have at most %d values", maxSelectorValues)
	}
	return requirements, nil
}
