package yamlfile

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// A Value is a part of a document that knows its line and the keys that lead to it.
type Value struct {
	path string
	line int
	node *yaml.Node
}

// A Field is one key of a mapping, with its value.
type Field struct {
	Key string
	Value
}

func newValue(path string, node *yaml.Node) Value {
	line := node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{path: path, line: line, node: node}
}

// Errorf returns an error that starts with the value's line and key.
func (v Value) Errorf(format string, args ...any) error {
	problem := fmt.Errorf(format, args...)
	if v.path == "" {
		return fmt.Errorf("line %d: %w", v.line, problem)
	}
	return fmt.Errorf("line %d: %s: %w", v.line, v.path, problem)
}

// IsNull reports whether the value is null or was left out after its key.
func (v Value) IsNull() bool {
	return v.node.Kind == yaml.ScalarNode && v.node.Tag == "!!null"
}

// IsBlank reports whether nothing follows the key, not even null.
func (v Value) IsBlank() bool { return v.IsNull() && v.node.Value == "" }

// IsMapping reports whether the value is made of keys and values.
func (v Value) IsMapping() bool { return v.node.Kind == yaml.MappingNode }

// Has reports whether the value is a mapping with that key.
func (v Value) Has(key string) bool {
	for i := 0; v.IsMapping() && i < len(v.node.Content); i += 2 {
		if fold(v.node.Content[i].Value) == fold(key) {
			return true
		}
	}
	return false
}

// Fields returns a mapping's keys in order. A key that appears twice is an
// error, as is one that is not among the known.
func (v Value) Fields(known []string) ([]Field, error) {
	if !v.IsMapping() {
		return nil, v.Errorf(`expected keys and values, written as "key: value"`)
	}
	fields := make([]Field, 0, len(v.node.Content)/2)
	lines := make(map[string]int)
	for i := 0; i < len(v.node.Content); i += 2 {
		name := newValue(v.path, v.node.Content[i])
		key, ok := match(name.node.Value, known)
		if cut := strings.IndexAny(name.node.Value, ":="); cut >= 0 {
			// The value has run into its key. It may be a token, so it is not shown.
			return nil, name.Errorf(`after %q, expected a colon and a space`, clip(name.node.Value[:cut]))
		} else if !ok {
			return nil, name.Errorf("unknown key %s", unknown(name.node.Value, known))
		}
		value := newValue(strings.TrimPrefix(v.path+"."+key, "."), v.node.Content[i+1])
		value.line = name.line
		if first, repeated := lines[key]; repeated {
			return nil, value.Errorf("already set on line %d", first)
		}
		lines[key] = name.line
		fields = append(fields, Field{Key: key, Value: value})
	}
	return fields, nil
}

// Entries returns a mapping whose keys are the writer's own, in order. A key that appears twice is an error.
func (v Value) Entries() ([]Field, error) {
	if !v.IsMapping() {
		return nil, v.Errorf(`expected keys and values, written as "key: value"`)
	}
	var entries []Field
	lines := make(map[string]int)
	for i := 0; i < len(v.node.Content); i += 2 {
		name := newValue(v.path, v.node.Content[i])
		key, err := name.Text()
		if err != nil {
			return nil, err
		}
		value := newValue(v.path+"."+clip(key), v.node.Content[i+1])
		value.line = name.line
		if first, repeated := lines[key]; repeated {
			return nil, value.Errorf("already set on line %d", first)
		}
		lines[key] = name.line
		entries = append(entries, Field{Key: key, Value: value})
	}
	return entries, nil
}

// Items returns a list's items. A lone value counts as a list of one, and null as an empty list.
func (v Value) Items() []Value {
	if v.IsNull() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = newValue(v.path, node)
	}
	return items
}

// Text returns a single value as it was typed, so that 3 and "3" read alike
// and 1.10 or 010 is not taken for a number.
func (v Value) Text() (string, error) {
	switch {
	case v.IsNull():
		return "", v.Errorf("the value is missing")
	case v.node.Kind != yaml.ScalarNode:
		return "", v.Errorf("expected a single value, not a list or keys")
	case !strings.HasPrefix(v.node.Tag, "!!"):
		// An unquoted selector such as !spot would otherwise lose its first word.
		return "", v.Errorf("a value that starts with ! needs quotes")
	}
	return strings.TrimSpace(v.node.Value), nil
}

// Bool reads true or false, and their older YAML spellings.
func (v Value) Bool() (bool, error) {
	text, err := v.Text()
	if err != nil {
		return false, err
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, v.Errorf("%q is not true or false", clip(text))
}

// Count reads a whole number that is not negative.
func (v Value) Count() (int, error) {
	text, err := v.Text()
	if err != nil {
		return 0, err
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return 0, v.Errorf("%q is not a whole number, zero or more", clip(text))
	}
	return count, nil
}

// Duration reads a length of time that is not negative, such as 90s or 1h30m.
func (v Value) Duration() (time.Duration, error) {
	text, err := v.Text()
	if err != nil {
		return 0, err
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, v.Errorf("%q is not a duration with its unit, such as 90s, 10m or 1h30m", clip(text))
	}
	return duration, nil
}

// OneOf reads one of the choices, and returns it as the choices spell it.
func (v Value) OneOf(choices []string) (string, error) {
	text, err := v.Text()
	if err != nil {
		return "", err
	}
	choice, ok := match(text, choices)
	if !ok {
		return "", v.Errorf("unknown value %s", unknown(text, choices))
	}
	return choice, nil
}

var separators = strings.NewReplacer("-", "", "_", "")

// fold makes maxFallback, max_fallback and max-fallback one word.
func fold(word string) string {
	return separators.Replace(strings.ToLower(word))
}

func match(word string, known []string) (string, bool) {
	word = fold(word)
	for _, candidate := range known {
		if fold(candidate) == word {
			return candidate, true
		}
	}
	return "", false
}

// clip keeps an error short, however long the text that it shows.
func clip(text string) string {
	const longest = 64
	if len(text) > longest {
		return text[:longest] + "..."
	}
	return text
}

// unknown quotes a word, and adds the nearest known one or, if none is near, all of them.
func unknown(word string, known []string) string {
	word = clip(word)
	nearest, least := "", 0
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(fold(word), fold(candidate)); nearest == "" || distance < least {
			nearest, least = candidate, distance
		}
	}
	if least <= len(nearest)/2 {
		return fmt.Sprintf("%q; did you mean %q?", word, nearest)
	}
	return fmt.Sprintf("%q; expected one of %s", word, strings.Join(known, ", "))
}
