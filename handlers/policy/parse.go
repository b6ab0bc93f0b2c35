package policy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/yamlfile"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// limits are small because the agent parses a policy beside running drains. A ConfigMap holds 1 MiB too.
var limits = yamlfile.Limits{Nodes: 100_000, TextMiB: 1}

// maxQuoted is how many bytes of a bad value an error shows.
const maxQuoted = 200

// A key is one line of the policy file: how it is read, and how it is written back.
type key struct {
	name  string
	read  func(*Policy, yamlfile.Value) error
	write func(Policy) string
}

var keys = []key{
	{
		"actions",
		func(p *Policy, v yamlfile.Value) (err error) { p.Actions, err = readList(v, readAction); return err },
		func(p Policy) string { return writeList(p.Actions) },
	},
	{
		"protectedNodes",
		func(p *Policy, v yamlfile.Value) (err error) {
			p.ProtectedNodes, err = readList(v, readSelector)
			return err
		},
		func(p Policy) string { return writeList(selectorTexts(p.ProtectedNodes)) },
	},
	{
		"protectedNamespaces",
		func(p *Policy, v yamlfile.Value) (err error) {
			if !v.IsNull() { // Null is not ambiguous here, as the default is an empty list.
				p.ProtectedNamespaces, err = readList(v, readNamespace)
			}
			return err
		},
		func(p Policy) string { return writeList(p.ProtectedNamespaces) },
	},
	{
		"maxFallback",
		func(p *Policy, v yamlfile.Value) (err error) { p.MaxFallback, err = readFallback(v); return err },
		func(p Policy) string { return fallbackName(p.MaxFallback) },
	},
	{
		"minEvictionTimeout",
		func(p *Policy, v yamlfile.Value) (err error) { p.MinEvictionTimeout, err = v.Duration(); return err },
		func(p Policy) string { return p.MinEvictionTimeout.String() },
	},
	{
		"maxConcurrentDrains",
		func(p *Policy, v yamlfile.Value) (err error) { p.MaxConcurrentDrains, err = readLimit(v); return err },
		func(p Policy) string { return p.MaxConcurrentDrains.String() },
	},
	{
		"maxUnavailable",
		func(p *Policy, v yamlfile.Value) error {
			if v.IsNull() {
				return nil
			}
			limit, err := readLimit(v)
			p.MaxUnavailable = &limit
			return err
		},
		func(p Policy) string {
			if p.MaxUnavailable == nil {
				return "null"
			}
			return p.MaxUnavailable.String()
		},
	},
	{
		"noExecutePerZonePerMinute",
		func(p *Policy, v yamlfile.Value) (err error) {
			p.NoExecutePerZonePerMinute, err = v.Count()
			return err
		},
		func(p Policy) string { return strconv.Itoa(p.NoExecutePerZonePerMinute) },
	},
	{
		"allowOutOfServiceTaint",
		func(p *Policy, v yamlfile.Value) (err error) { p.AllowOutOfServiceTaint, err = v.Bool(); return err },
		func(p Policy) string { return strconv.FormatBool(p.AllowOutOfServiceTaint) },
	},
	{
		"writableLabelPrefixes",
		func(p *Policy, v yamlfile.Value) (err error) {
			if !v.IsNull() { // As for protectedNamespaces.
				p.WritableLabelPrefixes, err = readList(v, readLabelPrefix)
			}
			return err
		},
		func(p Policy) string { return writeList(p.WritableLabelPrefixes) },
	},
	{
		"paused",
		func(p *Policy, v yamlfile.Value) (err error) { p.Paused, err = v.Bool(); return err },
		func(p Policy) string { return strconv.FormatBool(p.Paused) },
	},
}

// Load reads and parses a policy file.
func Load(path string) (Policy, error) {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return Policy{}, fmt.Errorf("policy: %w", err)
	}
	policy, err := Parse(data)
	if err != nil {
		return Policy{}, fmt.Errorf("policy %s: %w", path, err)
	}
	return policy, nil
}

// Parse reads a policy from YAML. Keys that are left out keep their defaults.
// An error names the line and the key, and comes with a policy that allows nothing.
func Parse(data []byte) (Policy, error) {
	document, found, err := yamlfile.Single(data, limits)
	if err != nil {
		return Policy{}, err
	}
	policy := Default()
	if !found {
		return policy, nil
	}
	names := make([]string, len(keys))
	byName := make(map[string]key, len(keys))
	for i, key := range keys {
		names[i], byName[key.name] = key.name, key
	}
	fields, err := document.Fields(names)
	if err != nil {
		return Policy{}, err
	}
	for _, field := range fields {
		err = errors.Join(err, byName[field.Key].read(&policy, field.Value))
	}
	if err != nil {
		return Policy{}, err
	}
	return policy, nil
}

// String returns the policy as a file with every key, which [Parse] reads back.
func (p Policy) String() string {
	var file strings.Builder
	for _, key := range keys {
		fmt.Fprintf(&file, "%s: %s\n", key.name, key.write(p))
	}
	return file.String()
}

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

func readLimit(v yamlfile.Value) (Limit, error) {
	text, err := v.Text()
	if err != nil {
		return Limit{}, err
	}
	limit, err := ParseLimit(text)
	if err != nil {
		return Limit{}, v.Errorf("%w", err)
	}
	return limit, nil
}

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
