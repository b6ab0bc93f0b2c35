package spec

import (
	"fmt"
	"strconv"
	"strings"
)

// Limit is a number of nodes, given as a count or as a percentage of the cluster.
type Limit struct {
	Value   int
	Percent bool
}

// ParseLimit reads "3" or "10%".
func ParseLimit(text string) (Limit, error) {
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 32)
	switch {
	case err != nil:
		return Limit{}, fmt.Errorf(`%s is neither a count like "3" nor a percentage like "10%%"`, quote(text))
	case value < 1:
		return Limit{}, fmt.Errorf("%s must be at least 1", quote(text))
	case percent && value > 100:
		return Limit{}, fmt.Errorf("%s is over 100%%", quote(text))
	}
	return Limit{Value: int(value), Percent: percent}, nil
}

// Of returns the limit in a cluster of total nodes. A percentage is rounded down, to at least one.
func (l Limit) Of(total int) int {
	if l.Percent {
		return max(total*l.Value/100, 1)
	}
	return l.Value
}

func (l Limit) String() string {
	if l.Percent {
		return strconv.Itoa(l.Value) + "%"
	}
	return strconv.Itoa(l.Value)
}
