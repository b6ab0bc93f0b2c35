package plan

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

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
	sluicev1.Reason_REASON_EARLIER_WAVE: {message: "goes after the pods of an earlier wave"},
	sluicev1.Reason_REASON_RETURNED: {
		message: "was put back on the cordoned node by its controller",
		remedy:  "remove its toleration of the cordon, or its nodeName",
	},
	sluicev1.Reason_REASON_UNMANAGED: {
		message: "has no controller, so nothing would recreate it",
		remedy:  "move it yourself, or drain without protect_unmanaged (sluice drain --force)",
	},
	sluicev1.Reason_REASON_LOCAL_DATA: {
		message: "has an emptyDir volume, whose data would go with it",
		remedy:  "save the data, or drain without protect_local_data (sluice drain --delete-emptydir-data)",
	},
	sluicev1.Reason_REASON_NODE_UNREACHABLE: {
		message: "cannot be confirmed stopped, because the node's kubelet has stopped reporting",
		remedy:  "bring the kubelet back, or make sure that the machine is off and drain with FALLBACK_FORCE_DELETE",
	},
	sluicev1.Reason_REASON_POLICY: {
		message: "needs the fallback, which the policy forbids, by protectedNamespaces or a change since the drain began",
		remedy:  "make room for its eviction, or ask the cluster's owner",
	},
}

// losses says what went with a pod.
var losses = map[sluicev1.Reason]string{
	sluicev1.Reason_REASON_UNMANAGED:  "has no controller, so nothing recreates it",
	sluicev1.Reason_REASON_LOCAL_DATA: "loses the data in its emptyDir volume",
}

func newReport(t *tracked, outcome sluicev1.Outcome, reason sluicev1.Reason, w words) *sluicev1.PodReport {
	return &sluicev1.PodReport{
		Namespace: t.Namespace, Name: t.Name, Uid: string(t.UID),
		Outcome: outcome, Reason: reason,
		BlockedBy: w.by, Message: spec.Clip(w.message, maxMessage), Remedy: w.remedy,
	}
}

// report describes a pod that is still on the node.
func (d *Drain) report(v Verdict) *sluicev1.PodReport {
	t := v.pod
	report := newReport(t, v.Outcome, v.Reason, d.explain(v))
	if v.Outcome != left {
		report.NextOutcome = t.outcome()
		if !t.since.IsZero() {
			report.Since = timestamppb.New(t.since.Truncate(time.Second))
		}
	}
	return report
}

// outcome is what the pod counts as once it is gone, if it has been told to go.
func (t *tracked) outcome() sluicev1.Outcome {
	if t.removal == evicted && t.loss() != noReason {
		return lost
	}
	return t.removal
}

// farewell describes a pod that is gone.
func (d *Drain) farewell(t *tracked) *sluicev1.PodReport {
	outcome := cmp.Or(t.outcome(), vanished)
	switch {
	case outcome == lost:
		return newReport(t, outcome, t.loss(), words{message: losses[t.loss()]})
	case outcome == evicted && (t.Detached != nil || t.detaching) && !t.endedEarly:
		return newReport(t, outcome, sluicev1.Reason_REASON_REPLACEMENT, words{message: "had its replacement started first"})
	case outcome == evicted || outcome == vanished:
		return newReport(t, outcome, noReason, words{})
	}
	reason, w := d.whyDeleted(t)
	if outcome == forceDeleted {
		w.message = strings.TrimPrefix(w.message+"; overstayed, and its containers may still run", "; ")
		reason = cmp.Or(reason, t.verdict.Reason)
	}
	return newReport(t, outcome, reason, w)
}

func (d *Drain) whyDeleted(t *tracked) (sluicev1.Reason, words) {
	switch {
	case t.refusal != nil && t.refusal.Kind == WebhookRefused:
		return sluicev1.Reason_REASON_WEBHOOK, words{message: "was deleted past webhook " + t.refusal.By, by: []string{t.refusal.By}}
	case t.refusal != nil && len(t.refusedBy) > 1:
		return sluicev1.Reason_REASON_OVERLAPPING_BUDGETS, words{message: "was deleted past its budgets", by: t.refusedBy}
	case t.refusal != nil:
		return sluicev1.Reason_REASON_DISRUPTION_BUDGET, words{message: "was deleted past its budget", by: t.refusedBy}
	case d.Options.SkipEviction:
		return noReason, words{message: "was deleted without an eviction, as asked"}
	case t.OptOut.Key != "" && t.OptOut.Until.IsZero():
		return sluicev1.Reason_REASON_OPTED_OUT, words{message: "was waited for until the timeout", by: []string{t.OptOut.Key}}
	default:
		return noReason, words{}
	}
}

func (d *Drain) explain(v Verdict) words {
	t := v.pod
	switch v.Reason {
	case sluicev1.Reason_REASON_DISRUPTION_BUDGET:
		return d.explainBudget(t, v.budgets)
	case sluicev1.Reason_REASON_OVERLAPPING_BUDGETS:
		by := names(v.budgets)
		return words{
			"is selected by budgets " + strings.Join(by, " and ") + ", and Kubernetes evicts no pod that has more than one",
			"delete one of the budgets, or narrow its selector", by,
		}
	case sluicev1.Reason_REASON_WEBHOOK:
		if t.last.Kind == WebhookDown {
			return words{"waits for a webhook that is down: " + t.last.Message, "bring the webhook back", []string{t.last.By}}
		}
		return words{"was refused: " + t.last.Message, "do what the webhook asks; it is asked again until the timeout", []string{t.last.By}}
	case sluicev1.Reason_REASON_KUBERNETES_ERROR:
		return words{message: "met an error from Kubernetes: " + t.last.Message, remedy: "check the API server's health and load"}
	case sluicev1.Reason_REASON_FORBIDDEN:
		return words{message: "was refused: " + t.last.Message}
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
		return d.explainReplacement(t)
	case sluicev1.Reason_REASON_AGENT_POD:
		return words{message: "is the agent itself, and would not come back: " + t.stranded, remedy: "add a node that can run the agent"}
	default:
		return stock[v.Reason]
	}
}

func (d *Drain) explainBudget(t *tracked, budgets []*Budget) words {
	if len(budgets) == 0 {
		return words{message: "was refused: " + t.last.Message}
	}
	b := budgets[0]
	w := words{by: []string{b.Name}}
	health := fmt.Sprintf("%d of %d healthy, %d required", b.Healthy, b.Expected, b.Desired)
	switch {
	case b.Fault != "":
		w.message = fmt.Sprintf("is under budget %s, which Kubernetes cannot work out: %s", b.Name, b.Fault)
		w.remedy = "correct the budget"
	case !t.Ready && b.Allowed <= 0:
		w.message = fmt.Sprintf("is not Ready, and the unhealthyPodEvictionPolicy of budget %s keeps it (%s)", b.Name, health)
		w.remedy = "repair the pod, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget"
	case b.shut():
		w.message = fmt.Sprintf("is under budget %s, which never allows a disruption (%s)", b.Name, health)
		w.remedy = "add a replica, relax the budget, or set a fallback"
		if t.ofDeployment() && !d.Options.ReplaceFirst {
			w.message += "; replace_first can move it"
			w.remedy = "drain with replace_first (sluice drain --replace-first), " + w.remedy
		}
	default:
		w.message = fmt.Sprintf("waits for room in budget %s (%s)", b.Name, health)
		w.remedy = "if none comes, find out why the budget's other pods are not Ready"
	}
	return w
}

func (d *Drain) explainReplacement(t *tracked) words {
	switch {
	case t.standIn.Unwanted:
		return words{message: "goes with its ReplicaSet, because its Deployment wants no replicas"}
	case !t.disconnectedAt.IsZero():
		return words{message: fmt.Sprintf("has left its Services, and gets %s for its connections to drain", d.Options.ConnectionDrain)}
	case !t.standIn.Available.IsZero() && t.standIn.Why == "":
		return words{message: fmt.Sprintf("keeps serving while proxies get %s to learn of its replacement", d.Options.SettleTime)}
	default:
		return words{
			message: strings.TrimSuffix(servesText+t.standIn.Why, ": "),
			remedy:  "if none comes, check the Deployment's new pod and the room on other nodes",
		}
	}
}

func explainOptOut(o OptOut) words {
	w := words{message: "asks to be waited for, by " + o.Key, remedy: "let it finish, remove " + o.Key + ", or set a fallback", by: []string{o.Key}}
	switch {
	case o.Skip:
		w.message, w.remedy = "asks to be left, by "+o.Key, "move it yourself, or remove "+o.Key
	case !o.Until.IsZero():
		w.message += ", until " + o.Until.UTC().Format(time.RFC3339)
	}
	return w
}

func explainStopping(v Verdict) words {
	switch {
	case v.Outcome == left:
		return words{message: "is overdue, and skip_wait_for_delete_timeout gives up on it"}
	case v.pod.stoppingSince.IsZero():
		return words{message: "goes with its namespace, which is being deleted"}
	case v.Outcome == blocked:
		return words{message: "has not stopped in time", remedy: "check the node's kubelet, allow more time, or use FALLBACK_FORCE_DELETE"}
	default:
		return words{message: "is stopping"}
	}
}

func names(budgets []*Budget) []string {
	var list []string
	for _, b := range budgets {
		list = append(list, b.Name)
	}
	return list
}
