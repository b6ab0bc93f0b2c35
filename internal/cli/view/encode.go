package view

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	kubeyaml "sigs.k8s.io/yaml"
)

// Format is a value of the --output flag. The zero value is text for people.
type Format string

// The formats that can be asked for.
const (
	Wide Format = "wide"
	JSON Format = "json"
	YAML Format = "yaml"
)

// Set implements pflag.Value.
func (f *Format) Set(text string) error {
	switch format := Format(strings.ToLower(text)); format {
	case "", Wide, JSON, YAML:
		*f = format
		return nil
	default:
		return fmt.Errorf("use %s, %s or %s", JSON, YAML, Wide)
	}
}

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (f *Format) Type() string { return "format" }

// Structured reports whether the output is for a program.
func (f *Format) Structured() bool { return *f == JSON || *f == YAML }

// Fields at their zero value are kept, so that a script reads false and 0, not null.
var marshal = protojson.MarshalOptions{EmitDefaultValues: true}

// Encode returns a message as JSON or YAML, with the API's field names.
func Encode(format Format, message proto.Message) (string, error) {
	data, err := marshal.Marshal(message)
	if err != nil {
		return "", err
	}
	return render(format, data)
}

// EncodeList returns an object with the messages as a list under key.
func EncodeList[M proto.Message](format Format, key string, messages []M) (string, error) {
	items := make([]json.RawMessage, len(messages))
	for i, message := range messages {
		var err error
		items[i], err = marshal.Marshal(message)
		if err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(map[string][]json.RawMessage{key: items})
	if err != nil {
		return "", err
	}
	return render(format, data)
}

func render(format Format, data json.RawMessage) (string, error) {
	// Indenting again also removes the spaces that protojson adds at random.
	indented, err := json.MarshalIndent(data, "", "  ")
	if err != nil {
		return "", err
	}
	text := escapeQuoted(string(indented) + "\n")
	if format == JSON {
		return text, nil
	}
	return toYAML(text)
}

// escapeQuoted escapes the unsafe characters that JSON and YAML encoders let
// through. All of them must be inside double-quoted strings.
func escapeQuoted(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r != '\n' && unsafe(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func toYAML(jsonText string) (string, error) {
	// This sorts the keys and quotes the strings as kubectl does.
	converted, err := kubeyaml.JSONToYAML([]byte(jsonText))
	if err != nil {
		return "", err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(converted, &document); err != nil {
		return "", err
	}
	quoteUnsafe(&document)
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(&document), encoder.Close())
	return escapeQuoted(out.String()), err
}

// quoteUnsafe asks for double quotes, the only style of YAML string that has escapes.
func quoteUnsafe(node *yaml.Node) {
	if strings.ContainsFunc(node.Value, unsafe) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnsafe(child)
	}
}
