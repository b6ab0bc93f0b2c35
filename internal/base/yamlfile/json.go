package yamlfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errNotJSON = errors.New("not JSON")

// parseJSON returns, as a list, the JSON objects and arrays that follow one another in text,
// as jq prints them. The YAML parser would want a --- between them, and lacks some of JSON's escapes.
func parseJSON(text string) (Value, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{Kind: yaml.SequenceNode}}
	line := 1
	for len(open) <= maxDepth+1 {
		start := decoder.InputOffset()
		token, err := decoder.Token()
		line += strings.Count(text[start:decoder.InputOffset()], "\n")
		switch {
		case errors.Is(err, io.EOF) && len(open) == 1:
			return newValue("", open[0]), nil
		case err != nil && len(open) > 1 && len(open[0].Content) > 1:
			// YAML cannot have a second value here either, and its parser would blame the first.
			return Value{}, fmt.Errorf("line %d: this is not valid JSON", line)
		case err != nil:
			return Value{}, errNotJSON
		}
		node, parent := &yaml.Node{Line: line}, open[len(open)-1]
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case nil:
			node.Kind, node.Tag, node.Value = yaml.ScalarNode, "!!null", "null"
		default:
			node.Kind, node.Tag, node.Value = yaml.ScalarNode, "!!str", fmt.Sprint(token)
		}
		if len(open) == 1 {
			return Value{}, errNotJSON // A value outside any object or array.
		}
		parent.Content = append(parent.Content, node)
	}
	return Value{}, tooDeep(line)
}
