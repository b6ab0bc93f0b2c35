package view

import (
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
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
		if items[i], err = marshal.Marshal(message); err != nil {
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
	// JSON lets some control characters through raw, and those can only be inside its strings.
	var safe strings.Builder
	for _, r := range string(indented) + "\n" {
		if r != '\n' && unsafe(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	if format == JSON {
		return safe.String(), nil
	}
	converted, err := yaml.JSONToYAML([]byte(safe.String()))
	return string(converted), err
}
