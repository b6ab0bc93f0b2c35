package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Nodes returns the table of `sluice nodes`. Nodes that have verdicts are followed by what can go, and what blocks the rest.
func Nodes(page *sluicev1.NodePage, now time.Time, wide bool, width int) string {
	header := []string{"NAME", "STATUS", "AGE", "VERSION", "CPU", "MEMORY", "PODS"}
	if wide {
		header = append(header, "ZONE", "CORDONED-BY", "TAINTS", "PROVIDER-ID", "BOOT-ID")
	}
	if hasVerdicts(page) {
		header = append(header, "REMOVABLE")
	}
	t := newTable(header...)
	for _, node := range page.GetNodes() {
		row := []string{
			node.GetName(), nodeStatus(node), since(now, node.GetCreateTime()), node.GetKubeletVersion(),
			share(node, "cpu"), share(node, "memory"), fmt.Sprintf("%d/%d", node.GetWorkloadPods(), node.GetPods()),
		}
		if wide {
			row = append(row, node.GetLabels()["topology.kubernetes.io/zone"], join("/", node.GetCordonedBy(), ShortID(node.GetCordonAction())),
				taints(node), node.GetProviderId(), cmp.Or(node.GetBootId(), none))
		}
		t.add(append(row, verdict(node.GetRemovability()))...)
	}
	if !hasVerdicts(page) {
		return t.flush()
	}
	return t.flush() + "\n" + removableSummary(page, width)
}

func hasVerdicts(page *sluicev1.NodePage) bool {
	return slices.ContainsFunc(page.GetNodes(), func(node *sluicev1.Node) bool { return node.GetRemovability() != nil })
}

func share(node *sluicev1.Node, resource string) string {
	allocatable := node.GetAllocatable()[resource]
	if allocatable <= 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*float64(node.GetRequested()[resource])/float64(allocatable))
}

func taints(node *sluicev1.Node) string {
	texts := make([]string, len(node.GetTaints()))
	for i, taint := range node.GetTaints() {
		texts[i] = join("=", taint.GetKey(), taint.GetValue()) + ":" + taint.GetEffect()
	}
	return strings.Join(texts, ",")
}

func verdict(r *sluicev1.Removability) string {
	if r.GetRemovable() || r.GetReason() == sluicev1.Reason_REASON_UNSPECIFIED {
		return yesNo(r.GetRemovable())
	}
	return "no (" + title(r.GetReason()) + ")"
}

func removableSummary(page *sluicev1.NodePage, width int) string {
	f := fields{width: width}
	for _, node := range page.GetNodes() {
		if r := node.GetRemovability(); !r.GetRemovable() && r.GetBlocker() != "" {
			f.add("Blocked", node.GetName()+": "+r.GetBlocker())
			f.add("Remedy", podRemedy(&sluicev1.PodReport{Reason: r.GetReason(), Remedy: r.GetRemedy()}))
		}
	}
	for _, gap := range page.GetNotModeled() {
		f.add("Not modeled", gap)
	}
	f.add("Policy", allowance(page.GetAllowance()))
	f.add("Together", cmp.Or(strings.Join(page.GetRemovableTogether(), " "), "no node can go now"))
	return f.String()
}

// Limits says what the policy allows, if it sets any limit and Nodes has not said so.
func Limits(page *sluicev1.NodePage) string {
	if a := page.GetAllowance(); hasVerdicts(page) || a == nil || !a.GetPaused() && a.NodesLeft == nil && a.GetCloseTime() == nil && a.DeadlineDrainsLeft == nil {
		return ""
	}
	return "Policy: " + allowance(page.GetAllowance())
}

// fields are lines of a name and a text, which wraps to the width unless that is zero.
type fields struct {
	strings.Builder
	width int
}

func (f *fields) add(name, text string) {
	if text != "" {
		f.WriteString(hang(fmt.Sprintf("%-13s", name+":"), Escape(text), f.width))
	}
}
