package yamlfile

import (
	"cmp"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Limits bound what a file holds, in all its documents, once each alias is
// replaced by what it stands for. A small file can stand for a huge one.
type Limits struct {
	// Nodes counts keys, values and list items.
	Nodes int
	// TextMiB is the length of all keys and values together.
	TextMiB int
}

// maxDepth is far above any real file. It also stops an alias that is inside its own anchor.
const maxDepth = 100

func (l Limits) tooManyNodes(line int) error {
	return fmt.Errorf("line %d: the file is over the limit of %d YAML nodes (keys, values and list items, with aliases expanded)", line, l.Nodes)
}

func tooDeep(line int) error {
	return fmt.Errorf("line %d: the file is over the limit of %d levels of nesting (with aliases expanded)", line, maxDepth)
}

// A tally counts the documents of one file against its limits.
type tally struct {
	limits       Limits
	nodes, bytes int
}

// add walks a node as a reader would, through every alias. It stops at the
// first limit that is passed, so the limits also bound the walk.
//
// An error names the outermost alias, since the anchor's own line is not the one at fault.
func (t *tally) add(node *yaml.Node, depth, aliasLine int) error {
	line := cmp.Or(aliasLine, node.Line)
	if node.Kind == yaml.AliasNode {
		node, aliasLine = node.Alias, line
	}
	t.nodes++
	t.bytes += len(node.Value)
	switch {
	case t.nodes > t.limits.Nodes:
		return t.limits.tooManyNodes(line)
	case t.bytes > t.limits.TextMiB<<20:
		return fmt.Errorf("line %d: the file is over the limit of %d MiB of keys and values (with aliases expanded)", line, t.limits.TextMiB)
	case depth > maxDepth:
		return tooDeep(line)
	}
	for _, child := range node.Content {
		if err := t.add(child, depth+1, aliasLine); err != nil {
			return err
		}
	}
	return nil
}
