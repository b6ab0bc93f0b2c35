package spec

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	effects       = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	readyStatuses = []string{"True", "False", "Unknown"}
)

// ParseTaints reads kubectl's syntax: key[=value]:Effect adds a taint, and key[=value][:Effect]- removes.
func ParseTaints(args []string) (*sluicev1.TaintNode, error) {
	change := &sluicev1.TaintNode{}
	for _, arg := range args {
		rest, remove := strings.CutSuffix(arg, "-")
		rest, effect, hasEffect := strings.Cut(rest, ":")
		key, value, _ := strings.Cut(rest, "=")
		if effect == "" && (hasEffect || !remove) {
			return nil, fmt.Errorf("taint %s has no effect: write key=value:NoSchedule to add it, or key- to remove it", quote(arg))
		}
		effect, _ = respell(effect, effects)
		taint := &sluicev1.Taint{Key: key, Value: value, Effect: effect}
		if bad, ok := errors.AsType[*FieldError](validateTaint("", taint, remove)); ok {
			return nil, fmt.Errorf("taint %s: the %s %s", quote(arg), bad.Field, bad.Problem)
		}
		if remove {
			change.Remove = append(change.Remove, taint)
		} else {
			change.Add = append(change.Add, taint)
		}
	}
	if err := validateTaintNode(change); err != nil {
		return nil, err
	}
	return change, nil
}

func validateTaintNode(t *sluicev1.TaintNode) error {
	switch n := len(t.GetAdd()) + len(t.GetRemove()); {
	case n == 0:
		return invalid("taint_node", "needs a taint to add or to remove")
	case n > maxTaints:
		return invalid("taint_node", "has %d taints; the most is %d", n, maxTaints)
	case len(t.GetIfReadyStatus()) > len(readyStatuses):
		return invalid("taint_node.if_ready_status", "has more entries than True, False and Unknown")
	}
	added := map[string]bool{}
	for i, taint := range t.GetAdd() {
		path := fmt.Sprintf("taint_node.add[%d]", i)
		if err := validateTaint(path+".", taint, false); err != nil {
			return err
		}
		if added[identity(taint)] {
			return invalid(path, "%s is added twice", identity(taint))
		}
		added[identity(taint)] = true
	}
	for i, taint := range t.GetRemove() {
		path := fmt.Sprintf("taint_node.remove[%d]", i)
		if err := validateTaint(path+".", taint, true); err != nil {
			return err
		}
		if added[identity(taint)] {
			return invalid(path, "%s is both added and removed; adding alone replaces its value", identity(taint))
		}
	}
	for i, status := range t.GetIfReadyStatus() {
		if _, ok := respell(status, readyStatuses); !ok {
			return invalid(fmt.Sprintf("taint_node.if_ready_status[%d]", i), "%s is not True, False or Unknown", quote(status))
		}
	}
	return nil
}

// identity is what makes a taint unique on a node.
func identity(t *sluicev1.Taint) string {
	effect, _ := respell(t.GetEffect(), effects)
	return t.GetKey() + ":" + effect
}

func validateTaint(prefix string, t *sluicev1.Taint, effectOptional bool) error {
	if problems := validation.IsQualifiedName(t.GetKey()); len(problems) > 0 {
		return invalid(prefix+"key", "%s is not valid: %s", quote(t.GetKey()), problems[0])
	}
	if problems := validation.IsValidLabelValue(t.GetValue()); len(problems) > 0 {
		return invalid(prefix+"value", "%s is not valid: %s", quote(t.GetValue()), problems[0])
	}
	if _, ok := respell(t.GetEffect(), effects); !ok && (t.GetEffect() != "" || !effectOptional) {
		return invalid(prefix+"effect", "%s is not NoSchedule, PreferNoSchedule or NoExecute", quote(t.GetEffect()))
	}
	return nil
}
