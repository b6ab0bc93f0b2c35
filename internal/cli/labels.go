package cli

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/internal/base/spec"
)

// labelsFlag gathers key=value pairs, from a flag that is repeated or has commas between them.
type labelsFlag map[string]string

func (l *labelsFlag) Set(text string) error {
	if *l == nil {
		*l = labelsFlag{}
	}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if !ok {
			return errors.New("write key=value")
		}
		if earlier, repeated := (*l)[key]; repeated && earlier != value {
			return fmt.Errorf("label %q is given two values", key)
		}
		(*l)[key] = value
	}
	if bad, ok := errors.AsType[*spec.FieldError](spec.ValidateLabels("labels", *l)); ok {
		return errors.New(bad.Problem)
	}
	return nil
}

func (l *labelsFlag) String() string { return labels.Set(*l).String() }
func (*labelsFlag) Type() string     { return "labels" }
