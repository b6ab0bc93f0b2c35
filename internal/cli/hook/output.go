package hook

import (
	"fmt"
	"strings"
	"sync/atomic"
)

const (
	// A run shows this many lines, and this many bytes of each.
	mostLines, longestLine = 1000, 500
	// endBytes leaves room for the exit status in the 512 bytes that the server keeps of a failure.
	endBytes = 400
)

// An output turns one of a hook's streams into lines, in bounded memory, and remembers its end.
type output struct {
	show func(string)
	line []byte
	cut  bool // whether line has lost its end

	last    []byte
	dropped bool // whether anything came before last
}

// newOutputs returns two streams that share one limit on lines.
func newOutputs(show func(string)) (stdout, stderr *output) {
	var lines atomic.Int64
	limited := func(line string) {
		switch n := lines.Add(1); {
		case n <= mostLines:
			show(line)
		case n == mostLines+1:
			show(fmt.Sprintf("(only the first %d lines are shown)", mostLines))
		}
	}
	return &output{show: limited}, &output{show: limited}
}

func (o *output) Write(data []byte) (int, error) {
	for _, b := range data {
		switch {
		case b == '\n', b == '\r':
			o.flush()
		case len(o.line) < longestLine:
			o.line = append(o.line, b)
		default:
			o.cut = true
		}
	}
	o.last = append(o.last, data...)
	if len(o.last) > endBytes {
		o.last, o.dropped = append(o.last[:0], o.last[len(o.last)-endBytes:]...), true
	}
	return len(data), nil
}

// flush shows the line so far.
func (o *output) flush() {
	line := strings.ToValidUTF8(string(o.line), "?")
	if o.cut {
		line += "…"
	}
	if strings.TrimSpace(line) != "" {
		o.show(line)
	}
	o.line, o.cut = o.line[:0], false
}

// end returns the last of what was written, on one line.
func (o *output) end() string {
	text := strings.Join(strings.Fields(strings.ToValidUTF8(string(o.last), "?")), " ")
	if o.dropped && text != "" {
		return "…" + text
	}
	return text
}
