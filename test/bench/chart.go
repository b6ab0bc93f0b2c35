package main

import (
	"fmt"
	"strings"
)

// chart draws the median times as bars. Each scenario has a scale of its own,
// since they differ by more than ten times.
func (r results) chart() string {
	const width, left, longest, barHeight, rowHeight, gap = 760, 190, 490, 16, 21, 20
	bars := []struct{ contender, label, color string }{
		{sluice, "Sluice", "#0b6bcb"}, {library, "tuned library", "#8a97a6"}, {kubectl, "kubectl drain", "#c3cad3"},
	}
	var b strings.Builder
	y := 58
	for _, w := range workloads {
		c, ok := r.Drains[w.name]
		if !ok {
			continue
		}
		var slowest float64
		for _, measured := range c {
			slowest = max(slowest, measured.Seconds.median())
		}
		top := y
		fmt.Fprintf(&b, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y+13, w.name)
		for _, bar := range bars {
			seconds := c[bar.contender].Seconds.median()
			length := seconds / slowest * longest
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+13, bar.label)
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, left, y, length, barHeight, bar.color)
			fmt.Fprintf(&b, `<text x="%.1f" y="%d">%.2f s</text>`+"\n", left+length+6, y+13, seconds)
			y += rowHeight
		}
		fmt.Fprintf(&b, `<path d="M%.1f %dV%d" stroke="#1f2328" stroke-dasharray="3 2"/>`+"\n", left+w.floor().Seconds()/slowest*longest, top-4, y)
		y += gap
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="24" font-size="15" font-weight="bold">Time to drain a node</text>
<text x="16" y="42" fill="#59636e">Medians; each scenario has its own scale. The dashed line is the floor that the pods and PDBs set.</text>
%s</svg>
`, width, y, b.String())
}
