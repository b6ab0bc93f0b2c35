package spec

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// MaxKnown is the most fingerprints that a wait for changes takes.
	MaxKnown = 20000
	// MaxWorkloads is the most workloads that a status lists, and that a wait takes.
	MaxWorkloads = 500
	// maxWorkloadBytes is the size of the largest status that an agent sends.
	maxWorkloadBytes = 512 << 10
)

func validateWait(w *sluicev1.WaitForNodes) error {
	condition, selects := w.GetCondition(), w.GetNodeSelector() != ""
	rebooted := condition == sluicev1.NodeCondition_NODE_CONDITION_REBOOTED
	changed := condition == sluicev1.NodeCondition_NODE_CONDITION_CHANGED
	workloads := condition == sluicev1.NodeCondition_NODE_CONDITION_WORKLOADS_READY
	switch {
	case condition == sluicev1.NodeCondition_NODE_CONDITION_UNSPECIFIED:
		return invalid("wait_for_nodes.condition", "is required")
	case selects && strings.TrimSpace(w.GetNodeSelector()) == "":
		return invalid("wait_for_nodes.node_selector", "is blank; kubernetes.io/hostname selects every node")
	case selects && rebooted:
		return invalid("wait_for_nodes.node_selector", "cannot go with NODE_CONDITION_REBOOTED: name the node")
	case selects && workloads:
		return invalid("wait_for_nodes.node_selector", "cannot go with NODE_CONDITION_WORKLOADS_READY: name the node that was drained")
	case !selects && changed:
		return invalid("wait_for_nodes.node_selector", "is required for NODE_CONDITION_CHANGED")
	case len(w.GetKnown()) > 0 && !changed:
		return invalid("wait_for_nodes.known", "needs NODE_CONDITION_CHANGED")
	case len(w.GetKnown()) > MaxKnown:
		return invalid("wait_for_nodes.known", "has %d fingerprints; the most is %d", len(w.GetKnown()), MaxKnown)
	case len(w.GetWorkloads()) > 0 && !workloads:
		return invalid("wait_for_nodes.workloads", "needs NODE_CONDITION_WORKLOADS_READY")
	case w.GetCount() < 0:
		return invalid("wait_for_nodes.count", "must not be negative")
	case w.GetCount() > 0 && (!selects || condition != sluicev1.NodeCondition_NODE_CONDITION_READY):
		return invalid("wait_for_nodes.count", "needs node_selector and NODE_CONDITION_READY")
	case w.GetBootId() != "" && !rebooted:
		return invalid("wait_for_nodes.boot_id", "needs NODE_CONDITION_REBOOTED")
	}
	return cmp.Or(
		ValidateSelector("wait_for_nodes.node_selector", w.GetNodeSelector()),
		validateText("wait_for_nodes.boot_id", w.GetBootId(), maxTextBytes),
		ValidateDuration("wait_for_nodes.timeout", w.GetTimeout(), "to look only once, use 1ms"),
		validateWorkloads("wait_for_nodes.workloads", w.GetWorkloads()),
	)
}

func validateWorkloads(field string, workloads []*sluicev1.Workload) error {
	if len(workloads) > MaxWorkloads {
		return invalid(field, "has %d workloads; the most is %d", len(workloads), MaxWorkloads)
	}
	size := 0
	for i, w := range workloads {
		size += proto.Size(w)
		if size > maxWorkloadBytes {
			return invalid(field, "is over %d KiB", maxWorkloadBytes>>10)
		}
		if err := validateWorkload(fmt.Sprintf("%s[%d]", field, i), w); err != nil {
			return err
		}
	}
	return nil
}

func validateWorkload(path string, w *sluicev1.Workload) error {
	switch name := w.GetName(); {
	case w.GetKind() == "" && w.GetNamespace() == "" && name == "":
		// A drain lists this in place of workloads that did not fit. The wait fails on it, and says so.
	case w.GetKind() == "":
		return invalid(path+".kind", "is required")
	case len(validation.IsDNS1123Label(w.GetNamespace())) > 0:
		return invalid(path+".namespace", "%s is not the name of a namespace", quote(w.GetNamespace()))
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/%"):
		return invalid(path+".name", "%s is not the name of an object", quote(name))
	case w.GetReadyWanted() < 0:
		return invalid(path+".ready_wanted", "must not be negative")
	}
	return cmp.Or(
		validateText(path+".kind", w.GetKind(), maxTextBytes),
		validateText(path+".name", w.GetName(), maxTextBytes),
		validateText(path+".node_name", w.GetNodeName(), maxTextBytes),
		ValidateSelector(path+".selector", w.GetSelector()),
	)
}
