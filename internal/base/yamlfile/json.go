package yamlfile

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// splitJSON parses text that is one JSON object or list after another, as jq
// prints them. YAML would want a --- between them. It reports false for any other text.
func splitJSON(text string) ([]*yaml.Node, bool) {
	var roots []*yaml.Node
	decoder := json.NewDecoder(strings.NewReader(text))
	for counted, lines := 0, 0; ; {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil {
			return roots, errors.Is(err, io.EOF)
		}
		var document yaml.Node
		if !strings.ContainsRune("{[", rune(raw[0])) || yaml.Unmarshal(jsonEscape.ReplaceAllFunc(raw, unescape), &document) != nil {
			return nil, false
		}
		start := int(decoder.InputOffset()) - len(raw)
		lines += strings.Count(text[counted:start], "\n")
		counted = start
		moveDown(document.Content[0], lines)
		roots = append(roots, document.Content[0])
	}
}

// jsonEscape matches the escapes that the YAML parser lacks: \/, and the
// surrogate pairs that Python writes for emoji. It matches \\ to stay in step.
var jsonEscape = regexp.MustCompile(`(?i)\\\\|\\/|\\ud[89ab]..\\ud[c-f]..`)

func unescape(escape []byte) []byte {
	var text string
	if err := json.Unmarshal([]byte(`"`+string(escape)+`"`), &text); err != nil || text == `\` {
		return escape
	}
	return []byte(text)
}

func moveDown(node *yaml.Node, lines int) {
	node.Line += lines
	for _, child := range node.Content {
		moveDown(child, lines)
	}
}
