package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// none fills an empty cell, as in kubectl, so that awk still finds each column.
const none = "<none>"

// A table aligns rows as kubectl does. Columns only ever widen, so it can also be printed a row at a time.
type table struct {
	widths []int
	rows   [][]string
}

func newTable(header ...string) *table {
	t := &table{widths: make([]int, len(header))}
	t.add(header...)
	return t
}

// add drops the cells that have no column. The last cell may stay empty.
func (t *table) add(cells ...string) {
	row := make([]string, len(t.widths))
	for i := range row {
		row[i] = Escape(cells[i])
		if i < len(row)-1 {
			row[i] = cmp.Or(row[i], none)
		}
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
	}
	t.rows = append(t.rows, row)
}

// flush returns the rows added since the last call, a line each.
func (t *table) flush() string { return t.fit(0) }

// fit is flush for a screen of that width. The last column wraps between words. If that is not
// enough, the first columns get lines of their own: a name is never cut, so that it can be copied.
func (t *table) fit(width int) string {
	const gap, indent, leastWrapped = 3, "  ", 20
	last := len(t.widths) - 1
	needed := min(t.widths[last], leastWrapped)
	for _, row := range t.rows {
		for word := range strings.FieldsSeq(row[last]) {
			needed = max(needed, utf8.RuneCountInString(word))
		}
	}
	for _, column := range t.widths[:last] {
		needed += column + gap
	}
	stacked := 0
	for ; width > 0 && stacked < last && needed+min(stacked, 1)*len(indent) > width; stacked++ {
		needed -= t.widths[stacked] + gap
	}
	var out strings.Builder
	for _, row := range t.rows {
		line := ""
		for i, cell := range row[:last] {
			if i < stacked {
				out.WriteString(line + cell + "\n")
				line = indent
			} else {
				line += fmt.Sprintf("%-*s", t.widths[i]+gap, cell)
			}
		}
		out.WriteString(hang(line, row[last], width))
	}
	t.rows = nil
	return out.String()
}

func since(now time.Time, then *timestamppb.Timestamp) string {
	if then == nil {
		return ""
	}
	return age(now.Sub(then.AsTime()))
}

func ago(elapsed string) string {
	if elapsed == "" {
		return ""
	}
	return elapsed + " ago"
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func kind(s *sluicev1.ActionSpec) string {
	if s.GetDryRun() {
		return spec.Kind(s) + "(dry-run)"
	}
	return spec.Kind(s)
}

func state(action *sluicev1.Action) string {
	if action.GetCancelRequested() && !spec.Final(action.GetStatus().GetState()) {
		return "Canceling"
	}
	return title(action.GetStatus().GetState())
}

// nodeCell names an action's node, or says how it picks them.
func nodeCell(action *sluicev1.Action) string {
	return cmp.Or(action.GetStatus().GetNodeName(), target(action.GetSpec()))
}

// reasonCell is one word, so that awk still finds each column.
func reasonCell(action *sluicev1.Action) string {
	status := action.GetStatus()
	reason, unschedulable, stuck := title(status.GetReason()), "", ""
	if count := status.GetUnschedulable().GetCount(); count > 0 {
		unschedulable = fmt.Sprintf("Unschedulable(%d)", count)
		if status.GetReason() == sluicev1.Reason_REASON_UNSCHEDULABLE {
			reason = ""
		}
	}
	if action.GetStuckTime() != nil {
		stuck = "Stuck"
	}
	return join(",", reason, unschedulable, stuck)
}

func idCell(id string, wide bool) string {
	if wide {
		return id
	}
	return ShortID(id)
}

// labelList is sorted, and is also a selector for those labels.
func labelList(set map[string]string) string { return labels.Set(set).String() }

// when returns the cells of columns that a table has only sometimes.
func when(shown bool, cells ...string) []string {
	if shown {
		return cells
	}
	return nil
}

// Actions returns the table of `sluice list`.
func Actions(actions []*sluicev1.Action, now time.Time, wide bool) string {
	return actionTable(actions, now, wide, false)
}

// FleetActions returns the table of `sluice list -A`.
func FleetActions(actions []*sluicev1.Action, now time.Time, wide bool) string {
	return actionTable(actions, now, wide, true)
}

func actionTable(actions []*sluicev1.Action, now time.Time, wide, withClusters bool) string {
	withLabels := wide && slices.ContainsFunc(actions, func(action *sluicev1.Action) bool { return len(action.GetLabels()) > 0 })
	t := newTable(slices.Concat(when(withClusters, "CLUSTER"), []string{"ID", "NODE", "ACTION", "STATE", "REASON", "AGE"},
		when(wide, "SAFE-TO-POWER-OFF", "ATTEMPTS", "CREATED-BY"), when(withLabels, "LABELS"), []string{"NOTE"})...)
	for _, action := range actions {
		note := action.GetSpec().GetNote()
		if !wide {
			note = clip(note, 40)
		}
		t.add(slices.Concat(
			when(withClusters, action.GetCluster()),
			[]string{idCell(action.GetId(), wide), nodeCell(action), kind(action.GetSpec()), state(action), reasonCell(action), since(now, action.GetCreateTime())},
			when(wide, yesNo(action.GetStatus().GetSafeToPowerOff()), strconv.Itoa(int(action.GetAttempts())), action.GetCreatedBy()),
			when(withLabels, labelList(action.GetLabels())),
			[]string{note},
		)...)
	}
	return t.flush()
}

// A Feed is the table of `sluice watch`, which grows by a row whenever an action moves on.
type Feed struct {
	// WithClusters adds a column for each action's cluster.
	WithClusters bool

	table *table
	last  map[string]string // by id, while the action runs
}

// Add returns the lines to print for a snapshot, if any.
func (f *Feed) Add(action *sluicev1.Action, now time.Time) string {
	if f.table == nil {
		header := slices.Concat([]string{"TIME"}, when(f.WithClusters, "CLUSTER"), []string{"ID", "NODE", "ACTION", "STATE", "REASON", "PODS"})
		f.table, f.last = newTable(header...), map[string]string{}
		copy(f.table.widths[slices.Index(header, "ACTION"):], []int{len("drainPool"), len("Succeeded"), len("DisruptionBudget")})
	}
	status := action.GetStatus()
	current := join(" ", state(action), reasonCell(action))
	if f.last[action.GetId()] == current {
		return ""
	}
	f.last[action.GetId()] = current
	if spec.Final(status.GetState()) {
		delete(f.last, action.GetId())
	}
	f.table.add(slices.Concat([]string{now.Format(time.TimeOnly)}, when(f.WithClusters, action.GetCluster()), []string{
		ShortID(action.GetId()), nodeCell(action), kind(action.GetSpec()), state(action), reasonCell(action), tally(status.GetCounts(), status.GetPods()),
	})...)
	return f.table.flush()
}

// Tokens returns the table of `sluice token list`.
func Tokens(tokens []*sluicev1.Token, now time.Time, wide bool) string {
	header := []string{"ID", "NAME", "ROLE", "CLUSTERS", "EXPIRES", "AGE"}
	if wide {
		header = append(header, "CREATED-BY", "CLUSTER-UID")
	}
	t := newTable(header...)
	for _, token := range tokens {
		t.add(token.GetId(), token.GetName(), Word(token.GetRole()), cmp.Or(strings.Join(token.GetClusters(), ","), "<all>"),
			expiry(token, now), since(now, token.GetCreateTime()), token.GetCreatedBy(), token.GetClusterUid())
	}
	return t.flush()
}

func expiry(token *sluicev1.Token, now time.Time) string {
	switch end := token.GetExpireTime(); {
	case token.GetRevoked():
		return "revoked"
	case end == nil:
		return "never"
	case end.AsTime().After(now):
		return age(end.AsTime().Sub(now))
	default:
		return "expired"
	}
}

// podTable lists what became, or would become, of each pod.
func podTable(status *sluicev1.Status, width int) string {
	if len(status.GetPods()) == 0 {
		return ""
	}
	withNodes := slices.ContainsFunc(status.GetPods(), func(pod *sluicev1.PodReport) bool { return pod.GetNodeName() != "" })
	t := newTable(slices.Concat([]string{"POD"}, when(withNodes, "NODE"), []string{"OUTCOME", "REASON"})...)
	for _, pod := range status.GetPods() {
		t.add(slices.Concat([]string{podName(pod)}, when(withNodes, pod.GetNodeName()), []string{podOutcome(pod), cause(pod)})...)
	}
	counts := status.GetCounts()
	if unlisted := gone(counts) + int(counts.GetRemaining()) + int(counts.GetLeft()) - len(status.GetPods()); unlisted > 0 {
		return t.fit(width) + more(unlisted) + "\n"
	}
	return t.fit(width)
}

// nodeTable lists a pool's nodes. Unless now is zero, it says how long ago each safe one was verified.
func nodeTable(status *sluicev1.Status, now time.Time, width int) string {
	if len(status.GetNodes()) == 0 {
		return ""
	}
	t := newTable("NODE", "STATE", "REASON", "SAFE-TO-POWER-OFF", "PODS")
	for _, node := range status.GetNodes() {
		safe := yesNo(node.GetSafeToPowerOff())
		if !now.IsZero() {
			safe = join(", ", safe, ago(since(now, node.GetVerifyTime())))
		}
		t.add(node.GetName(), title(node.GetState()), title(node.GetReason()), safe, nodeTally(node, status))
	}
	return t.fit(width)
}
