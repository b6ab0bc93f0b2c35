package console

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// drainFields are those that readDrain reads.
var drainFields = []string{"timeout", "fallback", "replace_first", "allow_unmanaged", "allow_local_data"}

// readDrain reads the options that a drain and a rollout share. As in the CLI, nothing is lost unless the visitor allows it.
func readDrain(f *fields) *sluicev1.DrainNode {
	return &sluicev1.DrainNode{
		EvictionTimeout: f.duration("timeout"),
		Fallback: choice(f, "fallback", map[string]sluicev1.Fallback{
			"":             sluicev1.Fallback_FALLBACK_NONE,
			"delete":       sluicev1.Fallback_FALLBACK_DELETE,
			"force-delete": sluicev1.Fallback_FALLBACK_FORCE_DELETE,
		}),
		ReplaceFirst:     f.checked("replace_first"),
		ProtectUnmanaged: !f.checked("allow_unmanaged"),
		ProtectLocalData: !f.checked("allow_local_data"),
	}
}

func bypassesPDBs(drain *sluicev1.DrainNode) bool {
	return drain.GetFallback() > sluicev1.Fallback_FALLBACK_NONE
}

// A confirmation is the form that carries out a plan.
type confirmation struct {
	// Hidden has the options as they were planned, and what ties the request to the plan.
	Hidden       map[string]string
	BypassesPDBs bool
}

// newConfirmation gives the form a request id, so that sending it twice creates one action or rollout.
func newConfirmation(planned map[string]string, drain *sluicev1.DrainNode) *confirmation {
	planned["request_id"] = "console-" + uuid.NewString()
	return &confirmation{Hidden: planned, BypassesPDBs: bypassesPDBs(drain)}
}

// checkConsent is needed because a link can have the fallback filled in. No link can tick the box.
func checkConsent(f *fields, drain *sluicev1.DrainNode) {
	if bypassesPDBs(drain) && !f.checked("bypass_pdbs") {
		f.refuse("bypass_pdbs: the fallback deletes pods regardless of their PodDisruptionBudgets, and you have to tick the box that says so")
	}
}

// A term is one line of a spec in words.
type term struct {
	Name, Value string
	// Risky marks what can lose data or bypass a PDB.
	Risky bool
}

func drainTerms(d *sluicev1.DrainNode) []term {
	fallback := term{Name: "Fallback", Value: "None: fail, and bypass no PDB"}
	if bypassesPDBs(d) {
		fallback = term{"Fallback", label(d.GetFallback()) + " the remaining pods, bypassing their PDBs", true}
	}
	terms := []term{{Name: "Evict for", Value: spell(spec.DurationOr(d.GetEvictionTimeout(), spec.DefaultEvictionTimeout))}, fallback}
	switch {
	case d.GetDeadline() != nil:
		terms = []term{{"Deadline", spell(d.GetDeadline().AsDuration()) + "; a pod is deleted at its last moment, bypassing its PDB", true}}
		if bypassesPDBs(d) {
			terms = append(terms, fallback)
		}
	case d.GetSkipEviction():
		terms[0].Value = "Not at all"
	}
	add := func(wanted bool, t term) {
		if wanted {
			terms = append(terms, t)
		}
	}
	add(d.GetReplaceFirst(), term{Name: "Replace first", Value: "Yes"})
	add(d.GetPodSelector() != "", term{Name: "Only pods", Value: d.GetPodSelector()})
	add(!d.GetProtectUnmanaged(), term{"Bare pods", "Evicted, and not recreated", true})
	add(!d.GetProtectLocalData(), term{"emptyDir data", "Deleted with its pod", true})
	return terms
}

type drainData struct {
	Cluster *sluicev1.Cluster
	Node    string
	Drain   *sluicev1.DrainNode
	Plan    *sluicev1.Status
	// Confirm is nil if the plan did not find the node.
	Confirm *confirmation
}

func (d drainData) WouldSucceed() bool { return d.Plan.GetState() == sluicev1.State_STATE_SUCCEEDED }

// WouldBypass reports whether any pod would be deleted in place of being evicted.
func (d drainData) WouldBypass() bool {
	return d.Plan.GetCounts().GetDeleted()+d.Plan.GetCounts().GetForceDeleted() > 0
}

// Verdict says what would become of the node.
func (d drainData) Verdict() string {
	if nodes := d.Plan.GetNodes(); len(nodes) == 1 {
		return nodes[0].GetMessage()
	}
	return d.Plan.GetMessage()
}

// Notable lists the pods that would not simply be evicted in their turn, or ignored as by every drain.
func (d drainData) Notable() []*sluicev1.PodReport {
	return slices.DeleteFunc(slices.Clone(d.Plan.GetPods()), func(pod *sluicev1.PodReport) bool {
		inTurn := pod.GetOutcome() == sluicev1.Outcome_OUTCOME_WAITING && pod.GetReason() == sluicev1.Reason_REASON_DISRUPTION_BUDGET
		return pod.GetOutcome() == sluicev1.Outcome_OUTCOME_EVICTED || inTurn || words.AlwaysIgnored[pod.GetReason()] != ""
	})
}

func (c *console) planDrain(ctx context.Context, v *visit) (*page, error) {
	f := fields{Values: v.form}
	data := &drainData{Cluster: v.cluster, Node: v.PathValue("node"), Drain: readDrain(&f)}
	var response *sluicev1.PlanRemovalResponse
	err := f.err
	if err == nil {
		response, err = c.operator.PlanRemoval(ctx, &sluicev1.PlanRemovalRequest{
			Cluster: v.cluster.GetName(), Query: &sluicev1.PlanRemoval{Nodes: []string{data.Node}, Drain: data.Drain},
		})
	}
	if err != nil && !correctable(err) {
		return nil, err
	}
	data.Plan = response.GetStatus()
	if nodes := data.Plan.GetNodes(); len(nodes) == 1 && nodes[0].GetUid() != "" {
		data.Confirm = newConfirmation(f.only(drainFields...), data.Drain)
		data.Confirm.Hidden["uid"] = nodes[0].GetUid()
	}
	return &page{template: "drain", Title: "Drain " + data.Node, Section: "/clusters", Data: data, Problem: err}, nil
}

func (c *console) drain(ctx context.Context, v *visit) (*page, error) {
	f := &fields{Values: v.form}
	drain := readDrain(f)
	checkConsent(f, drain)
	return c.createAction(ctx, v, f, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: drain}})
}

type uncordonData struct {
	Cluster *sluicev1.Cluster
	Node    string
	Confirm *confirmation
}

func (*console) askUncordon(_ context.Context, v *visit) (*page, error) {
	f := fields{Values: v.form}
	if f.text("uid") == "" {
		return nil, invalid("uid: is missing; use the link on the cluster's page")
	}
	data := uncordonData{v.cluster, v.PathValue("node"), newConfirmation(f.only("uid"), nil)}
	return &page{template: "uncordon", Title: "Uncordon " + data.Node, Section: "/clusters", Data: data}, nil
}

func (c *console) uncordon(ctx context.Context, v *visit) (*page, error) {
	f := &fields{Values: v.form}
	uncordon := &sluicev1.UncordonNode{AnyCordon: f.checked("any_cordon")}
	return c.createAction(ctx, v, f, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_UncordonNode{UncordonNode: uncordon}})
}

// createAction pins the node's UID, so that a node that has taken the name since the visitor looked is left alone.
func (c *console) createAction(ctx context.Context, v *visit, f *fields, s *sluicev1.ActionSpec) (*page, error) {
	s.NodeName, s.NodeUid, s.Note = v.PathValue("node"), f.required("uid"), f.text("note")
	request := &sluicev1.CreateActionRequest{Cluster: v.cluster.GetName(), Spec: s, RequestId: f.required("request_id")}
	if f.err != nil {
		return nil, f.err
	}
	response, err := c.operator.CreateAction(ctx, request)
	return seeOther(actionPath(response.GetAction()), ""), err
}
