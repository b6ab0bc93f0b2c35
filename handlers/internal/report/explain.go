package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxMessage = 600
	// servesText also tells the next attempt that the pod was still needed.
	servesText = "keeps serving until a replacement is available: "
)

// words is the part of a pod's report that is for people.
type words struct {
	message, remedy string
	by              []string
}

// stock holds the explanations that need no details.
var stock = map[sluicev1.Reason]words{
	noReason:                            {message: "is about to be evicted"},
	sluicev1.Reason_REASON_DAEMON_SET:   {message: "belongs to a DaemonSet"},
	sluicev1.Reason_REASON_MIRROR_POD:   {message: "mirrors a static pod"},
	sluicev1.Reason_REASON_FINISHED:     {message: "has finished"},
	sluicev1.Reason_REASON_NOT_SELECTED: {message: "is outside pod_selector"},
	sluicev1.Reason_REASON_EARLIER_WAVE: {message: "waits for pods that are earlier in the drain order"},
	sluicev1.Reason_REASON_RETURNED: {
		message: "was put back on the cordoned node by its controller",
		remedy:  "remove its toleration of the cordon, or its nodeName",
	},
	sluicev1.Reason_REASON_UNMANAGED: {
		message: "has no controller, so nothing would recreate it",
		remedy:  "move it yourself, or drain without protect_unmanaged",
	},
	sluicev1.Reason_REASON_LOCAL_DATA: {
		message: "has an emptyDir volume, whose data would go with it",
		remedy:  "save the data, or drain without protect_local_data",
	},
	sluicev1.Reason_REASON_NODE_UNREACHABLE: {
		message: "cannot be confirmed stopped, because the node's kubelet has stopped reporting",
		remedy:  "bring the kubelet back, or make sure that the machine is off and drain with FALLBACK_FORCE_DELETE",
	},
	sluicev1.Reason_REASON_POLICY: {
		message: "needs the fallback, which the policy forbids, by protectedNamespaces or a change since the drain began",
		remedy:  "get its PDB or webhook to allow the eviction, or ask the cluster's owner",
	},
}

// losses says what went with a pod.
var losses = map[sluicev1.Reason]string{
	sluicev1.Reason_REASON_UNMANAGED:  "has no controller, so nothing recreates it",
	sluicev1.Reason_REASON_LOCAL_DATA: "loses the data in its emptyDir volume",
}

// loss says what does not come back once the pod is removed, if anything.
func loss(d *plan.Drain, t *plan.TrackedPod) (sluicev1.Reason, string) {
	if why, _ := d.JobFailure(t); why != "" {
		return sluicev1.Reason_REASON_JOB_WOULD_FAIL, fmt.Sprintf("makes Job %s fail for good when it goes: %s", t.Owner.Name, why)
	}
	return t.Loss(), losses[t.Loss()]
}

func newReport(t *plan.TrackedPod, outcome sluicev1.Outcome, reason sluicev1.Reason, w words) *sluicev1.PodReport {
	if s := t.Shortfall; s != nil && s.Of > 0 {
		w.message = strings.TrimPrefix(fmt.Sprintf("%s; gets %s of its %s grace period", w.message, s.Has, s.Of), "; ")
	}
	return &sluicev1.PodReport{
		Namespace: t.Namespace, Name: t.Name, Uid: string(t.UID),
		Outcome: outcome, Reason: reason, CutShort: t.Shortfall != nil,
		BlockedBy: w.by, Message: spec.Clip(w.message, maxMessage), Remedy: w.remedy,
	}
}

// remainingPod describes a pod that is still on the node.
func remainingPod(d *plan.Drain, v plan.Verdict) *sluicev1.PodReport {
	t := v.Pod
	w := explain(d, v)
	if v.Stall != nil {
		w.message, w.remedy = w.message+", and "+stallText(*v.Stall), stallRemedy
	}
	report := newReport(t, v.Outcome, v.Reason, w)
	if v.Outcome != left {
		report.NextOutcome = finalOutcome(d, t)
		if !t.Since.IsZero() {
			report.Since = timestamppb.New(t.Since.Truncate(time.Second))
		}
	}
	return report
}

// finalOutcome is what the pod counts as once it is gone, if it has been told to go.
func finalOutcome(d *plan.Drain, t *plan.TrackedPod) sluicev1.Outcome {
	if reason, _ := loss(d, t); t.RemovedAs == evicted && reason != noReason {
		return lost
	}
	return t.RemovedAs
}

// gonePod describes a pod that is gone.
func gonePod(d *plan.Drain, t *plan.TrackedPod) *sluicev1.PodReport {
	outcome := cmp.Or(finalOutcome(d, t), vanished)
	switch {
	case outcome == lost:
		reason, text := loss(d, t)
		return newReport(t, outcome, reason, words{message: text})
	case outcome == evicted && t.WasDetached() && !t.EndedEarly && !t.Unreplaced:
		return newReport(t, outcome, sluicev1.Reason_REASON_REPLACEMENT, words{message: "had its replacement started first"})
	case outcome == evicted || outcome == vanished:
		return newReport(t, outcome, noReason, words{})
	}
	reason, w := whyDeleted(d, t)
	if outcome == forceDeleted {
		w.message = strings.TrimPrefix(w.message+"; did not stop in time, and its containers may still run", "; ")
		reason = cmp.Or(reason, t.Verdict.Reason)
	}
	return newReport(t, outcome, reason, w)
}

func whyDeleted(d *plan.Drain, t *plan.TrackedPod) (sluicev1.Reason, words) {
	deleted := "was deleted"
	if t.DeletedAtLastMoment {
		deleted += " at its last moment"
	}
	switch {
	case t.Refusal != nil && t.Refusal.Kind == model.WebhookRefused:
		return sluicev1.Reason_REASON_WEBHOOK, words{message: deleted + " despite a refusal by webhook " + t.Refusal.By, by: []string{t.Refusal.By}}
	case t.Refusal != nil && t.Refusal.Kind != model.PDBRefused:
		return t.Refusal.Kind.Reason(), words{message: deleted + ", after its eviction failed: " + t.Refusal.Message}
	case t.Refusal != nil && len(t.RefusedBy) > 1:
		return sluicev1.Reason_REASON_OVERLAPPING_BUDGETS, words{message: deleted + ", bypassing its PDBs", by: t.RefusedBy}
	case t.Refusal != nil:
		return sluicev1.Reason_REASON_DISRUPTION_BUDGET, words{message: deleted + ", bypassing its PDB", by: t.RefusedBy}
	case d.Options.SkipEviction:
		return noReason, words{message: "was deleted without an eviction, as asked"}
	case t.OptOut.Key != "" && t.OptOut.Until.IsZero():
		return sluicev1.Reason_REASON_OPTED_OUT, words{message: "was waited for until the timeout", by: []string{t.OptOut.Key}}
	default:
		return noReason, words{}
	}
}

func explain(d *plan.Drain, v plan.Verdict) words {
	t := v.Pod
	switch v.Reason {
	case sluicev1.Reason_REASON_DISRUPTION_BUDGET:
		return explainPDB(d, t, v.PDBs)
	case sluicev1.Reason_REASON_OVERLAPPING_BUDGETS:
		by := v.PDBNames()
		return words{
			"is selected by PDBs " + strings.Join(by, " and ") + ", and Kubernetes evicts no pod that has more than one",
			"delete one of the PDBs, or narrow its selector", by,
		}
	case sluicev1.Reason_REASON_WEBHOOK:
		if t.Last.Kind == model.WebhookDown {
			return words{"waits for a webhook that is down: " + t.Last.Message, "bring the webhook back", []string{t.Last.By}}
		}
		return words{"was refused: " + t.Last.Message, "do what the webhook asks; it is asked again until the timeout", []string{t.Last.By}}
	case sluicev1.Reason_REASON_KUBERNETES_ERROR:
		return words{message: "met an error from Kubernetes: " + t.Last.Message, remedy: "check the API server's health and load"}
	case sluicev1.Reason_REASON_FORBIDDEN:
		return words{message: "was refused: " + t.Last.Message}
	case sluicev1.Reason_REASON_FINALIZER:
		return words{
			"is stopping, and is held by finalizer " + strings.Join(t.Finalizers, ", "),
			"if it stays, check the controller that owns the finalizer; Sluice never removes one", t.Finalizers,
		}
	case sluicev1.Reason_REASON_OPTED_OUT:
		return explainOptOut(t.OptOut)
	case sluicev1.Reason_REASON_TERMINATING:
		return explainStopping(v)
	case sluicev1.Reason_REASON_REPLACEMENT:
		return explainReplacement(d, t, v.Stall != nil)
	case sluicev1.Reason_REASON_AGENT_POD:
		return words{message: "is the agent itself, and would not come back: " + t.Stranded, remedy: "add a node that can run the agent"}
	default:
		return stock[v.Reason]
	}
}

func explainPDB(d *plan.Drain, t *plan.TrackedPod, pdbs []*model.PDB) words {
	if len(pdbs) == 0 {
		return words{message: "was refused: " + t.Last.Message}
	}
	b := pdbs[0]
	w := words{by: []string{b.Name}}
	health := fmt.Sprintf("%d of %d healthy, %d required", b.Healthy, b.Expected, b.Desired)
	switch {
	case b.Fault != "":
		w.message = fmt.Sprintf("is under PDB %s, whose status Kubernetes cannot compute: %s", b.Name, b.Fault)
		w.remedy = "correct the PDB"
	case b.CountsNoPods() && t.Unmanaged():
		w.message = fmt.Sprintf("is under PDB %s, which never allows a disruption: maxUnavailable and percentages need pods that have a controller", b.Name)
		w.remedy = "give the PDB a minAvailable that is a number, or set a fallback"
	case !t.Ready && b.Allowed <= 0:
		w.message = fmt.Sprintf("is not Ready, and the unhealthyPodEvictionPolicy of PDB %s keeps it (%s)", b.Name, health)
		w.remedy = "repair the pod, or set unhealthyPodEvictionPolicy: AlwaysAllow on the PDB"
	case b.NeverAllows():
		w.message = fmt.Sprintf("is under PDB %s, which never allows a disruption (%s)", b.Name, health)
		w.remedy = "add a replica, relax the PDB, or set a fallback"
		if can, obstacle := d.CanBeReplacedFirst(t); can {
			w.message += "; replace_first can move it"
			w.remedy = "drain with replace_first, " + w.remedy
		} else if obstacle != "" && t.OfDeployment() {
			w.message += "; it cannot be replaced first: " + obstacle
		}
	default:
		w.message = fmt.Sprintf("waits until PDB %s allows a disruption (%s)", b.Name, health)
		w.remedy = "if none comes, find out why the PDB's other pods are not Ready"
	}
	return w
}

func explainReplacement(d *plan.Drain, t *plan.TrackedPod, stalled bool) words {
	switch {
	case stalled:
		return words{message: strings.TrimSuffix(servesText, ": ")}
	case t.Replacement.Unwanted:
		return words{message: "goes with its ReplicaSet, because its Deployment wants no replicas"}
	case !t.DisconnectedAt.IsZero():
		return words{message: fmt.Sprintf("has left its Services, and gets %s for its connections to drain", d.Options.ConnectionDrain)}
	case !t.Replacement.Available.IsZero() && t.Replacement.Why == "":
		return words{message: fmt.Sprintf("keeps serving while proxies get %s to learn of its replacement", d.Options.SettleTime)}
	default:
		return words{
			message: strings.TrimSuffix(servesText+t.Replacement.Why, ": "),
			remedy:  "if none comes, check the Deployment's new pod and the capacity of other nodes",
		}
	}
}

func explainOptOut(o model.OptOut) words {
	w := words{message: "asks to be waited for, by " + o.Key, remedy: "let it finish, remove " + o.Key + ", or set a fallback", by: []string{o.Key}}
	switch {
	case o.Skip:
		w.message, w.remedy = "asks to be left, by "+o.Key, "move it yourself, or remove "+o.Key
	case !o.Until.IsZero():
		w.message += ", until " + o.Until.UTC().Format(time.RFC3339)
	}
	return w
}

func explainStopping(v plan.Verdict) words {
	switch {
	case v.Outcome == left:
		return words{message: "is overdue, and skip_wait_for_delete_timeout gives up on it"}
	case v.Pod.StoppingSince.IsZero():
		return words{message: "goes with its namespace, which is being deleted"}
	case v.Outcome == blocked:
		return words{message: "has not stopped in time", remedy: "check the node's kubelet, allow more time, or use FALLBACK_FORCE_DELETE"}
	default:
		return words{message: "is stopping"}
	}
}
