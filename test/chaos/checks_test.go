package chaos_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// nodeReports returns what an action says of each of its nodes, be it a pool or not.
func nodeReports(action *sluicev1.Action) []*sluicev1.NodeReport {
	status := action.GetStatus()
	if action.GetSpec().GetDrainPool() != nil {
		return status.GetNodes()
	}
	return []*sluicev1.NodeReport{{
		Name: action.GetSpec().GetNodeName(), Uid: status.GetNodeUid(), State: status.GetState(),
		Cordoned: status.GetCordoned(), SafeToPowerOff: status.GetSafeToPowerOff(),
	}}
}

func reportOn(action *sluicev1.Action, node string) *sluicev1.NodeReport {
	for _, report := range nodeReports(action) {
		if report.GetName() == node {
			return report
		}
	}
	return nil
}

func safeNodes(action *sluicev1.Action) (nodes []string) {
	for _, report := range nodeReports(action) {
		if report.GetSafeToPowerOff() {
			nodes = append(nodes, report.GetName())
		}
	}
	return nodes
}

func agentLost(action *sluicev1.Action) bool {
	return action.GetStatus().GetReason() == sluicev1.Reason_REASON_AGENT_LOST
}

// checkCordonsAreOwnedUpTo goes by the last result that could have changed each node's cordon.
func (g *group) checkCordonsAreOwnedUpTo(t *testing.T, nodes []corev1.Node) {
	t.Helper()
	for _, node := range nodes {
		var last *sluicev1.Action
		for _, action := range g.results {
			report := reportOn(action, node.Name)
			untouched := action.GetStartTime() == nil || action.GetSpec().GetDryRun() || action.GetSpec().GetTaintNode() != nil ||
				report.GetState() == sluicev1.State_STATE_SKIPPED
			if report.GetUid() == string(node.UID) && !untouched {
				last = action
			}
		}
		switch report := reportOn(last, node.Name); {
		case node.Spec.Unschedulable && !report.GetCordoned() && !agentLost(last):
			t.Errorf("CORDON: %s is cordoned with the record %q, and the last word on it is {%v}", node.Name, node.Annotations, last)
		case !node.Spec.Unschedulable && report.GetSafeToPowerOff():
			g.schedulable = append(g.schedulable, sighting{node.Name, time.Now(), last})
		}
	}
}

// A sighting is a node that took new pods though the last action on it had called it safe.
type sighting struct {
	node string
	at   time.Time
	last *sluicev1.Action
}

// checkSafeNodesWereCordoned excuses only an uncordon that came too late for the agent to see.
func (w *world) checkSafeNodesWereCordoned(t *testing.T, requests localcluster.Requests) {
	t.Helper()
	lists := requests.Of("list", "pods").Where(byAgents)
	for _, g := range w.groups {
		for _, s := range g.schedulable {
			if !w.outsider.uncordoned(s.node, lastLook(lists, s.node, s.last.GetFinishTime().AsTime()), s.at) {
				t.Errorf("SAFE: %s took new pods at %s, and the last word on it was {%v}", s.node, stamp(s.at), s.last)
			}
		}
	}
}

// checkDetachedPodsAreOwnedUpTo is given the pods that belong to no ReplicaSet.
func (g *group) checkDetachedPodsAreOwnedUpTo(t *testing.T, pods []corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		if pod.Labels[harness.AppLabel] == daemonApp || pod.DeletionTimestamp != nil {
			continue
		}
		var record struct{ Action string }
		_ = json.Unmarshal([]byte(pod.Annotations["sluice/detached-from"]), &record) // Without one, no action owns up to it.
		var culprit *sluicev1.Action
		if i := slices.IndexFunc(g.results, func(a *sluicev1.Action) bool { return a.GetId() == record.Action }); i >= 0 {
			culprit = g.results[i]
		}
		warned := slices.ContainsFunc(culprit.GetStatus().GetWarnings(), func(w string) bool { return strings.Contains(w, "detached") })
		if !warned && !agentLost(culprit) {
			t.Errorf("DETACHED: %s/%s is still detached after {%v}", pod.Namespace, pod.Name, culprit)
		}
	}
}

func byAgents(r localcluster.Request) bool {
	return strings.HasSuffix(r.User, ":"+harness.AgentServiceAccount)
}

// checkDeletesHadAFallback covers the groups where budgets may be broken: only by
// an action that asked for it, once its timeout could have passed, and while it ran.
func (w *world) checkDeletesHadAFallback(t *testing.T, actions []*sluicev1.Action, requests localcluster.Requests) {
	t.Helper()
	for _, request := range requests.Of("delete", "pods").Where(byAgents) {
		stay := w.pods.stays[types.NamespacedName{Namespace: request.Namespace, Name: request.Name}]
		if strings.HasPrefix(request.Name, daemonApp) {
			continue // Removed with its Node.
		}
		needs := sluicev1.Fallback_FALLBACK_DELETE
		var options metav1.DeleteOptions
		if json.Unmarshal(request.Body, &options) == nil && options.GracePeriodSeconds != nil && *options.GracePeriodSeconds == 0 {
			needs = sluicev1.Fallback_FALLBACK_FORCE_DELETE
		}
		if !slices.ContainsFunc(actions, func(a *sluicev1.Action) bool {
			drain := drainOf(a.GetSpec())
			return reportOn(a, stay.node) != nil && !a.GetSpec().GetDryRun() && drain.GetFallback() >= needs &&
				request.Time.After(a.GetCreateTime().AsTime().Add(drain.GetEvictionTimeout().AsDuration())) &&
				request.Time.Before(a.GetFinishTime().AsTime())
		}) {
			t.Errorf("BUDGET: no action on %s allowed %s for: %s", stay.node, needs, request)
		}
	}
}

func drainOf(action *sluicev1.ActionSpec) *sluicev1.DrainNode {
	return cmp.Or(action.GetDrainNode(), action.GetDeleteNode().GetDrain(), action.GetDrainPool().GetDrain())
}

// checkSafeWasTrue looks for a workload pod that was on a node when the node was called safe.
func (w *world) checkSafeWasTrue(t *testing.T, actions []*sluicev1.Action, requests localcluster.Requests) {
	t.Helper()
	// A request about a pod that succeeds proves that the pod was still there when it arrived.
	lastProof := map[types.NamespacedName]time.Time{}
	for _, r := range requests {
		if r.Resource == "pods" && r.Name != "" && r.Code < http.StatusMultipleChoices {
			lastProof[types.NamespacedName{Namespace: r.Namespace, Name: r.Name}] = r.Time
		}
	}
	lists := requests.Of("list", "pods").Where(byAgents)
	for _, action := range actions {
		said := action.GetFinishTime().AsTime()
		for _, node := range safeNodes(action) {
			if action.GetSpec().GetDryRun() || reportOn(action, node).GetState() != sluicev1.State_STATE_SUCCEEDED {
				t.Errorf("SAFE: {%v} is no real success", action)
			}
			looked := lastLook(lists, node, said)
			stale := w.missedItsLease(looked, said)
			if stale {
				t.Errorf("STALE: action %s called %s safe at %s, after an outage, on a list from %s", action.GetId(), node, stamp(said), stamp(looked))
			}
			for pod, stay := range w.pods.stays {
				_, stillThere := w.pods.present[pod]
				switch {
				case stay.node != node || stay.app == daemonApp || stay.seen.After(said) || !stillThere && lastProof[pod].Before(said):
				case stay.seen.After(looked) && !stale:
					// Nothing stops an uncordon while a result is on its way, or a scheduler that has not heard of the cordon.
					t.Logf("%s was bound to %s after action %s had last listed its pods.", pod, node, action.GetId())
				default:
					t.Errorf("SAFE: action %s called %s safe at %s, with %s on it since %s", action.GetId(), node, stamp(said), pod, stamp(stay.seen))
				}
			}
		}
	}
}

// lastLook is when an agent last listed a node's pods, before the given time.
func lastLook(lists localcluster.Requests, node string, before time.Time) (last time.Time) {
	for _, r := range lists {
		if r.Time.Before(before) && strings.Contains(r.URI, node) {
			last = r.Time
		}
	}
	return last
}

func summarize(actions []*sluicev1.Action, requests localcluster.Requests) string {
	states := map[string]int{}
	var cancels, redelivered, lost, safe int
	for _, action := range actions {
		states[label(action.GetStatus().GetState())]++
		safe += len(safeNodes(action))
		for count, holds := range map[*int]bool{&cancels: action.GetCancelRequested(), &redelivered: action.GetAttempts() > 1, &lost: agentLost(action)} {
			if holds {
				*count++
			}
		}
	}
	done := requests.Where(byAgents).Where(func(r localcluster.Request) bool { return r.Code < http.StatusMultipleChoices })
	detached := done.Of("patch", "pods").Where(func(r localcluster.Request) bool { return strings.Contains(string(r.Body), `"pod-template-hash":null`) })
	return fmt.Sprintf("%d actions %v, %d with a cancel, %d redelivered, %d lost with their agent; %d nodes called safe; %d pods evicted, %d detached, %d deleted",
		len(actions), states, cancels, redelivered, lost, safe, len(done.Of("create", "pods/eviction")), len(detached), len(done.Of("delete", "pods")))
}
