// Package yamlfile reads the YAML and JSON files that people write for Sluice:
// the policy, the CLI's configuration and action specs.
//
// It is lenient about how a file was saved and strict about what it says.
// Nothing is dropped silently, and every error names its line.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBytes is far above any real file. It turns a mistaken path, such as a
// device or a database, into a quick error.
const maxBytes = 8 << 20

var errTooLarge = fmt.Errorf("the file is larger than %d MiB", maxBytes>>20)

// ReadFile is os.ReadFile with a limit on size.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := Read(file)
	if errors.Is(err, errTooLarge) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, err
}

// Read is io.ReadAll with a limit on size.
func Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err == nil && len(data) > maxBytes {
		return nil, errTooLarge
	}
	return data, err
}

// Documents returns each document of a file that holds more than comments.
func Documents(data []byte, limits Limits) ([]Value, error) {
	text, err := decode(data)
	if err != nil {
		return nil, err
	}
	if err := precheck(text, limits); err != nil {
		return nil, err
	}
	total := tally{limits: limits}
	if list, err := parseJSON(text); err == nil {
		for _, root := range list.node.Content {
			if err := total.add(root, 1, 0); err != nil {
				return nil, err
			}
		}
		return list.Items(), nil
	} else if !errors.Is(err, errNotJSON) {
		return nil, err
	}
	var documents []Value
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, syntaxError(text, err)
		}
		if err := total.add(document.Content[0], 1, 0); err != nil {
			return nil, err
		}
		if root := newValue("", document.Content[0]); !root.IsNull() {
			documents = append(documents, root)
		}
	}
}

// Single returns the document of a file that may hold only one. It reports
// false if the file holds nothing but comments.
func Single(data []byte, limits Limits) (Value, bool, error) {
	documents, err := Documents(data, limits)
	switch {
	case err != nil || len(documents) == 0:
		return Value{}, false, err
	case len(documents) > 1:
		return Value{}, false, documents[1].Errorf("a second document starts here; remove the --- and keep one set of keys")
	}
	return documents[0], true, nil
}

// cleaner undoes what editors and web pages do to text without showing it.
var cleaner = strings.NewReplacer(
	"\r\n", "\n",
	"\r", "\n",
	"\u00a0", " ", // no-break space
	"\ufeff", "", // the byte-order mark of a second file, after concatenation
)

// decode returns a file's text, which is UTF-8 unless a byte-order mark says
// UTF-16, as Windows PowerShell writes it.
func decode(data []byte) (string, error) {
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return "", fmt.Errorf("line %d: this is not UTF-8 text; save the file as UTF-8", bytes.Count(text, []byte("\n"))+1)
	}
	return cleaner.Replace(string(text)), nil
}

// syntaxError rewords the parser's error. It never quotes the file, which may hold a token.
func syntaxError(text string, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if !strings.HasPrefix(message, "line ") && !strings.Contains(message, "anchor") && !strings.Contains(message, "control characters") {
		message = "line 1: " + message // The parser leaves the first line's number out.
	}
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, "\x00") { // The parser's error for this has no line.
			return fmt.Errorf("line %d: this is not UTF-8 text; save the file as UTF-8", number)
		}
		if strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			return fmt.Errorf("%s (line %d is indented with a tab; YAML needs spaces)", message, number)
		}
	}
	return errors.New(message)
}
