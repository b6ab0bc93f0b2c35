package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/yamlfile"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxQuoted is how many bytes of a bad value an error shows.
	maxQuoted = 200
	// maxEntries bounds the windows, the freezes and the limits, which each judgement goes through.
	maxEntries = 100
	// maxPerHour keeps an hour's counts within the 1 MiB of their ConfigMap.
	maxPerHour = 2000
)

func readList[T any](list yamlfile.Value, readItem func(yamlfile.Value) (T, error)) ([]T, error) {
	// With every item commented out, "none" and "the default" are both plausible, and they are opposites.
	if list.IsNull() {
		return nil, list.Errorf("the list is missing; write [] for none, or remove the key for the default")
	}
	var items []T
	for _, value := range list.Items() {
		item, err := readItem(value)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func writeList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func readAction(v yamlfile.Value) (string, error) { return v.OneOf(spec.Kinds()) }

func readSelector(v yamlfile.Value) (labels.Selector, error) {
	if v.IsMapping() {
		return nil, v.Errorf(`write a selector as text, such as "pool=system"`)
	}
	text, err := v.Text()
	if err != nil {
		return nil, err
	}
	selector, err := parseSelector(text)
	if err != nil {
		return nil, v.Errorf("%q is not a label selector: %s", spec.Clip(text, maxQuoted), spec.Clip(err.Error(), 4*maxQuoted))
	}
	if selector.Empty() {
		return nil, v.Errorf("an empty selector matches every node; write [] to protect none")
	}
	return selector, nil
}

// parseSelector stops at the first bad value in a set such as "in (a, b)". Left to itself,
// labels.Parse words an error for each, and takes quadratic time to join them.
func parseSelector(text string) (labels.Selector, error) {
	for requirement := range strings.SplitSeq(text, ")") {
		_, set, _ := strings.Cut(requirement, "(")
		for value := range strings.SplitSeq(set, ",") {
			value = strings.Trim(value, " \t\r\n")
			if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
				return nil, fmt.Errorf("value %q: %s", spec.Clip(value, maxQuoted), problems[0])
			}
		}
	}
	return labels.Parse(text)
}

func readNamespace(v yamlfile.Value) (string, error) {
	name, err := v.Text()
	if err != nil {
		return "", err
	}
	if len(validation.IsDNS1123Label(name)) > 0 {
		return "", v.Errorf("%q is not a namespace's name; list each in full, in lower case, as in [kube-system, storage]", spec.Clip(name, maxQuoted))
	}
	return name, nil
}

func readLabelPrefix(v yamlfile.Value) (string, error) {
	prefix, err := v.Text()
	switch {
	case err != nil:
		return "", err
	case prefix == "":
		return "", v.Errorf("an empty prefix would make every label writable; write [] for none")
	case len(validation.IsQualifiedName(prefix)) > 0 && len(validation.IsQualifiedName(prefix+"x")) > 0:
		return "", v.Errorf("%q is not the start of a label key; list each with no wildcard, as in [example.com/, team-]", spec.Clip(prefix, maxQuoted))
	case strings.Contains(prefix, ".") && !strings.Contains(prefix, "/"):
		return "", v.Errorf("%q looks like a domain; end it with a slash", prefix)
	}
	return prefix, nil
}

func readLimit(v yamlfile.Value) (Limit, error) { return readText(v, ParseLimit) }

var fallbacks = map[string]v1.Fallback{
	"none":         v1.Fallback_FALLBACK_NONE,
	"delete":       v1.Fallback_FALLBACK_DELETE,
	"force-delete": v1.Fallback_FALLBACK_FORCE_DELETE,
}

func readFallback(v yamlfile.Value) (v1.Fallback, error) {
	name, err := v.OneOf([]string{"none", "delete", "force-delete"})
	return fallbacks[name], err
}

func fallbackName(fallback v1.Fallback) string {
	for name, candidate := range fallbacks {
		if candidate == fallback {
			return name
		}
	}
	return "none"
}

// readEntries is readList for a list that is empty by default, so that null is not ambiguous.
func readEntries[T any](list yamlfile.Value, readItem func(yamlfile.Value) (T, error)) ([]T, error) {
	if list.IsNull() {
		return nil, nil
	}
	if count := len(list.Items()); count > maxEntries {
		return nil, list.Errorf("the list has %d entries, and may have %d", count, maxEntries)
	}
	return readList(list, readItem)
}

func writeEntries[T any](items []T, write func(T) string) string {
	if len(items) == 0 {
		return "[]"
	}
	const bullet = "\n  - "
	return bullet + strings.Join(texts(items, write), bullet)
}

func readFields(v yamlfile.Value, required []string, optional ...string) (map[string]yamlfile.Value, error) {
	fields, err := v.Fields(slices.Concat(optional, required))
	if err != nil {
		return nil, err
	}
	values := map[string]yamlfile.Value{}
	for _, field := range fields {
		values[field.Key] = field.Value
	}
	for _, name := range required {
		if _, set := values[name]; !set {
			return nil, v.Errorf("%s is missing", name)
		}
	}
	return values, nil
}

func readText[T any](v yamlfile.Value, parse func(string) (T, error)) (value T, _ error) {
	text, err := v.Text()
	if err != nil {
		return value, err
	}
	value, err = parse(text)
	return value, at(v, err)
}

// at adds the value's line and key to an error, which may be nil.
func at(v yamlfile.Value, err error) error {
	if err == nil {
		return nil
	}
	return v.Errorf("%w", err)
}

func orNull(set bool, text string) string {
	if set {
		return text
	}
	return "null"
}

func readPerHour(v yamlfile.Value) (int, error) {
	if v.IsNull() {
		return 0, nil
	}
	count, err := v.Count()
	if count > maxPerHour {
		return 0, v.Errorf("%d is over %d, the most that the agent keeps count of", count, maxPerHour)
	}
	return count, err
}

func readGroupLimit(v yamlfile.Value) (GroupLimit, error) {
	fields, err := readFields(v, []string{"nodes", "maxUnavailable"})
	if err != nil {
		return GroupLimit{}, err
	}
	if text, err := fields["nodes"].Text(); err == nil && text == "" {
		return GroupLimit{}, fields["nodes"].Errorf("an empty selector matches every node; the policy's own maxUnavailable is for that")
	}
	nodes, nodesErr := readSelector(fields["nodes"])
	limit, limitErr := readLimit(fields["maxUnavailable"])
	return GroupLimit{nodes, limit}, cmp.Or(nodesErr, limitErr)
}

func writeGroupLimit(l GroupLimit) string {
	return fmt.Sprintf("{nodes: %q, maxUnavailable: %s}", l.Nodes, l.MaxUnavailable)
}
