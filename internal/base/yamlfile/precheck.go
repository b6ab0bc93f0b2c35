package yamlfile

import (
	"fmt"
	"strings"
)

// precheck refuses text that would be costly to parse. The parser builds a
// whole document, at some 200 bytes a node, before anyone can count it.
//
// It looks into strings and comments too, because only a parser can tell for certain where those end.
func precheck(text string, limits Limits) error {
	estimate := estimate{columns: map[int]bool{}}
	number := 0
	for fileLine := range strings.Lines(text) {
		number++
		for line := range strings.FieldsFuncSeq(fileLine, isLineBreak) {
			if strings.HasPrefix(line, "%TAG") && blankAt(line, len("%TAG")) {
				// The parser would copy the directive's text into every node that uses it.
				return fmt.Errorf("line %d: %%TAG directives are not supported; remove this line", number)
			}
			if estimate.addColumns(line); len(estimate.columns) > maxDepth {
				return tooDeep(number)
			}
			if estimate.addNodes(line); estimate.nodes > limits.Nodes {
				return limits.tooManyNodes(number)
			}
		}
	}
	return nil
}

// An estimate is the size of a file, as far as its punctuation and indentation show it.
type estimate struct {
	nodes int
	// entryCounted means that a comma or a brace has counted one of the next key and value.
	entryCounted bool
	// columns holds every indentation in use. Each level of nesting needs its own,
	// and the parser's time grows with the depth multiplied by the number of comments.
	columns map[int]bool
}

func (e *estimate) addNodes(line string) {
	for i := range len(line) {
		switch c := line[i]; {
		case c == ',' || c == '{' || c == '[':
			e.nodes++
			e.entryCounted = c != '['
		case c == '-' && blankAt(line, i+1):
			e.nodes++
		case c == '#' && blankAt(line, i-1):
			e.nodes += 2 // That is what the parser's record of a comment costs.
		case c == '?':
			e.nodes += 2
		case c == ':' && (blankAt(line, i+1) || i > 0 && line[i-1] == '"'):
			e.nodes += 2
			if e.entryCounted {
				e.nodes--
			}
			e.entryCounted = false
		}
	}
}

// addColumns notes where a line's content starts. In "- - key: value", that is three columns.
func (e *estimate) addColumns(line string) {
	for i := 0; i < len(line) && line[i] != '#' && len(e.columns) <= maxDepth; i++ {
		if blankAt(line, i) {
			continue
		}
		e.columns[i] = true
		if strings.IndexByte("-?:", line[i]) < 0 || !blankAt(line, i+1) {
			return
		}
	}
}

func isLineBreak(r rune) bool { return r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' }

// blankAt reports whether i is at white space, or outside the line.
func blankAt(line string, i int) bool {
	return i < 0 || i >= len(line) || line[i] == ' ' || line[i] == '\t'
}
