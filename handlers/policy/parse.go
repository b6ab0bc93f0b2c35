package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/base/yamlfile"
)

// limits are small because the agent parses a policy beside running drains. A ConfigMap holds 1 MiB too.
var limits = yamlfile.Limits{Nodes: 100_000, TextMiB: 1}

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
		value := key.write(p)
		if !strings.HasPrefix(value, "\n") {
			value = " " + value
		}
		fmt.Fprintf(&file, "%s:%s\n", key.name, value)
	}
	return file.String()
}
