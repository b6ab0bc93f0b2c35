package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A phase is a column of a rollout's grid. It stands for stages that mean the same to someone who is watching.
type phase struct {
	Name string
	Tone tone
	// urgency orders the list of nodes, from 0.
	urgency int
	stages  []sluicev1.RolloutStage
}

// phases ends with the two that phaseOf picks without regard to stages.
var phases = []phase{
	{"Waiting", quiet, 3, []sluicev1.RolloutStage{
		sluicev1.RolloutStage_ROLLOUT_STAGE_PENDING, sluicev1.RolloutStage_ROLLOUT_STAGE_TAINTING, sluicev1.RolloutStage_ROLLOUT_STAGE_WAITING,
	}},
	{"Draining", busy, 1, []sluicev1.RolloutStage{sluicev1.RolloutStage_ROLLOUT_STAGE_DRAINING}},
	{"Machine", busy, 1, []sluicev1.RolloutStage{
		sluicev1.RolloutStage_ROLLOUT_STAGE_ADDING, sluicev1.RolloutStage_ROLLOUT_STAGE_JOINING, sluicev1.RolloutStage_ROLLOUT_STAGE_REMOVING,
		sluicev1.RolloutStage_ROLLOUT_STAGE_DELETING, sluicev1.RolloutStage_ROLLOUT_STAGE_REBOOTING, sluicev1.RolloutStage_ROLLOUT_STAGE_BOOTING,
	}},
	{"Recovering", busy, 1, []sluicev1.RolloutStage{
		sluicev1.RolloutStage_ROLLOUT_STAGE_UNCORDONING, sluicev1.RolloutStage_ROLLOUT_STAGE_UNTAINTING,
		sluicev1.RolloutStage_ROLLOUT_STAGE_RECOVERING, sluicev1.RolloutStage_ROLLOUT_STAGE_SOAKING,
	}},
	{"Done", good, 4, []sluicev1.RolloutStage{sluicev1.RolloutStage_ROLLOUT_STAGE_DONE}},
	{"Failed", bad, 0, nil},
	{"Not done", warn, 4, nil},
}

// phaseOf returns an index into phases.
func phaseOf(n *sluicev1.RolloutNode) int {
	failed, notDone := len(phases)-2, len(phases)-1
	if n.GetFailure() != "" {
		return failed
	}
	if i := slices.IndexFunc(phases, func(p phase) bool { return slices.Contains(p.stages, n.GetStage()) }); i >= 0 {
		return i
	}
	return notDone
}

// A grid has a row for each zone, and a cell in it for each phase.
type grid struct {
	Phases []phase
	Rows   []*gridRow
	// Named says that there are few enough nodes to show their names.
	Named bool
}

type gridRow struct {
	Zone  string
	Cells []gridCell
}

type gridCell struct {
	phase
	Count int
	// Nodes is empty in a rollout of more than mostDrawn.
	Nodes []*sluicev1.RolloutNode
}

const (
	mostNamed = 30
	// mostDrawn bounds a page's size, since a rollout may have tens of thousands of nodes. A larger one is only counted.
	mostDrawn = 2000
)

// zoneOf includes the cluster if there are several, since they may share zones.
func zoneOf(r *sluicev1.Rollout, n *sluicev1.RolloutNode) string {
	if len(r.GetSpec().GetClusters()) > 1 {
		return words.Join(" / ", n.GetCluster(), n.GetZone())
	}
	return cmp.Or(n.GetZone(), "No zone")
}

func gridOf(r *sluicev1.Rollout) grid {
	g, rows := grid{Phases: phases, Named: len(r.GetNodes()) <= mostNamed}, map[string]*gridRow{}
	for _, n := range r.GetNodes() {
		zone := zoneOf(r, n)
		if rows[zone] == nil {
			rows[zone] = &gridRow{Zone: zone}
			for _, p := range phases {
				rows[zone].Cells = append(rows[zone].Cells, gridCell{phase: p})
			}
			g.Rows = append(g.Rows, rows[zone])
		}
		cell := &rows[zone].Cells[phaseOf(n)]
		if cell.Count++; len(r.GetNodes()) <= mostDrawn {
			cell.Nodes = append(cell.Nodes, n)
		}
	}
	slices.SortFunc(g.Rows, func(a, b *gridRow) int { return cmp.Compare(a.Zone, b.Zone) })
	return g
}

// selectNodes returns the nodes that match, those that someone on call should see first. An empty filter matches all.
func selectNodes(r *sluicev1.Rollout, zone, phaseName, name string) []*sluicev1.RolloutNode {
	nodes := slices.DeleteFunc(slices.Clone(r.GetNodes()), func(n *sluicev1.RolloutNode) bool {
		return zone != "" && zone != zoneOf(r, n) || phaseName != "" && phaseName != phases[phaseOf(n)].Name || !strings.Contains(n.GetName(), name)
	})
	urgency := func(n *sluicev1.RolloutNode) int {
		if len(n.GetWarnings()) > 0 {
			return min(phases[phaseOf(n)].urgency, 2)
		}
		return phases[phaseOf(n)].urgency
	}
	slices.SortStableFunc(nodes, func(a, b *sluicev1.RolloutNode) int { return cmp.Compare(urgency(a), urgency(b)) })
	return nodes
}

// A segment is part of a progress bar, measured in nodes.
type segment struct {
	Tone         tone
	Start, Width int32
}

func barOf(c *sluicev1.RolloutCounts) []segment {
	bar := []segment{{Tone: good, Width: c.GetDone()}, {Tone: warn, Width: c.GetVanished()}, {Tone: bad, Width: c.GetFailed()}, {Tone: busy, Width: c.GetInFlight()}}
	for i := 1; i < len(bar); i++ {
		bar[i].Start = bar[i-1].Start + bar[i-1].Width
	}
	return bar
}
