package record

import (
	"encoding/json"
	"fmt"
	"maps"
	"time"
)

const (
	// CountsKey is the key of the ConfigMap's data that holds Counts.
	CountsKey = "counts.json"
	// CountsLast is for how long a node counts.
	CountsLast = time.Hour

	countsVersion = 1
)

// Counts is what the policy's hourly limits have been used for. It is kept apart from the nodes, since
// deleted ones count too.
type Counts struct {
	Version int `json:"v"`
	// Nodes count against maxNodesPerHour, and Passes against deadlineDrainsPerHour. Both are by the node's UID.
	Nodes  map[string]Count `json:"nodes,omitempty"`
	Passes map[string]Count `json:"passes,omitempty"`
}

// Count is the latest start of an action on one node.
type Count struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
}

// ParseCounts takes "" for no counts. Unlike a node's record, a garbled text is an error: to go on without it
// would loosen the policy.
func ParseCounts(text string) (c Counts, _ error) {
	if text == "" {
		return c, nil
	}
	err := json.Unmarshal([]byte(text), &c)
	switch {
	case c.Version > countsVersion:
		return Counts{}, fmt.Errorf("a later release of Sluice wrote %s; upgrade this agent", CountsKey)
	case err != nil || c.Version < 1:
		return Counts{}, fmt.Errorf("%s is not as Sluice writes it; delete the ConfigMap to start the counts anew", CountsKey)
	}
	return c, nil
}

// At returns a copy with only what still counts. Its maps are not nil.
func (c Counts) At(now time.Time) Counts {
	current := func(all map[string]Count) map[string]Count {
		kept := map[string]Count{}
		maps.Copy(kept, all)
		maps.DeleteFunc(kept, func(_ string, count Count) bool { return now.Sub(count.Time) >= CountsLast })
		return kept
	}
	return Counts{Nodes: current(c.Nodes), Passes: current(c.Passes)}
}

// Text returns the counts as they are stored.
func (c Counts) Text() (string, error) {
	c.Version = countsVersion
	text, err := json.Marshal(c)
	return string(text), err
}
