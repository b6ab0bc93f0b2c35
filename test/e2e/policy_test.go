package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	deleteFallback = v1.Fallback_FALLBACK_DELETE
	forceFallback  = v1.Fallback_FALLBACK_FORCE_DELETE
)

// underPolicy has an agent of its own, whose policy may name the scene's namespace as NAMESPACE.
func underPolicy(t *testing.T, policy string) *scene {
	t.Helper()
	t.Parallel()
	cluster := harness.SharedCluster(t)
	s := sceneOn(t, &harness.Stack{Cluster: cluster})
	s.Stack = harness.StartStack(t, cluster, harness.AgentOptions{Policy: strings.ReplaceAll(policy, "NAMESPACE", s.Namespace)})
	return s
}

// everyDrain is a drain on its own, inside a delete, and inside a pool.
func (s *scene) everyDrain(d *v1.DrainNode) []*v1.ActionSpec {
	return []*v1.ActionSpec{
		harness.Drain(s.node, d),
		harness.Delete(s.node, &v1.DeleteNode{Drain: d}),
		harness.DrainPool(&v1.DrainPool{NodeSelector: corev1.LabelHostname + "=" + s.node, MaxUnavailable: "100%", Drain: d}),
	}
}

func TestNoActionIsAWayRoundALimit(t *testing.T) {
	t.Parallel()
	type ways = []*v1.ActionSpec
	kill := func(s *scene) *v1.ActionSpec { return harness.Delete(s.node, &v1.DeleteNode{AllowRunningPods: true}) }
	noExecute := func(s *scene) *v1.ActionSpec { return taints(s.t, s.node, "go=now:NoExecute") }
	outOfService := func(s *scene) (all ways) {
		for _, effect := range []string{"NoSchedule", "PreferNoSchedule", "NoExecute"} {
			all = append(all, taints(s.t, s.node, corev1.TaintNodeOutOfService+":"+effect))
		}
		return all
	}
	skipEviction := &v1.DrainNode{SkipEviction: true, Fallback: deleteFallback}
	// Only a drain of a named node can have a deadline, or supersede.
	urgent := func(s *scene, d *v1.DrainNode) ways {
		d.Deadline = seconds(120)
		return s.everyDrain(d)[:2]
	}
	superseding := func(all ways) ways {
		for _, way := range all[:2] {
			way.Supersede = true
		}
		return all[:2]
	}
	tinyGrace := &v1.DrainNode{MaxGracePeriod: seconds(1)}

	for _, c := range []struct {
		rule, policy string
		ways         func(*scene) ways
	}{
		{"actions", "actions: [delete, taint, drainPool]", func(s *scene) ways {
			s.adminCordons()
			harness.Eventually(s.t, "the cordon's taint", func() bool { return len(s.GetNode(s.node).Spec.Taints) > 0 })
			return append(s.everyDrain(&v1.DrainNode{}),
				harness.Uncordon(s.node, &v1.UncordonNode{AnyCordon: true}), taints(s.t, s.node, corev1.TaintNodeUnschedulable+"-"))
		}},
		// A policy that lists its kinds does not gain those of a later release.
		{"actions", "actions: [drain, delete, taint, uncordon, drainPool]", func(s *scene) ways { return ways{harness.Cordon(s.node)} }},
		{"actions", "actions: [drain]", func(s *scene) ways {
			return append(s.everyDrain(&v1.DrainNode{})[1:], kill(s), noExecute(s))
		}},
		{"protectedNodes", "{}", func(s *scene) ways {
			s.patchNode(s.node, `{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":""}}}`)
			return append(s.everyDrain(&v1.DrainNode{}), everyKind(s.node)...)
		}},
		{"protectedNamespaces", "protectedNamespaces: [NAMESPACE]", func(s *scene) ways {
			return slices.Concat(s.everyDrain(skipEviction), s.everyDrain(tinyGrace), ways{kill(s), noExecute(s)})
		}},
		{"maxFallback", "maxFallback: none", func(s *scene) ways {
			return slices.Concat(s.everyDrain(&v1.DrainNode{Fallback: deleteFallback}), s.everyDrain(skipEviction), ways{kill(s), noExecute(s)})
		}},
		{"maxFallback", "maxFallback: delete", func(s *scene) ways {
			return slices.Concat(s.everyDrain(&v1.DrainNode{Fallback: forceFallback}), s.everyDrain(tinyGrace),
				ways{kill(s), harness.Delete(s.node, &v1.DeleteNode{Drain: &v1.DrainNode{PodSelector: "no=pod"}, AllowRunningPods: true})})
		}},
		{"maxFallback", "{allowOutOfServiceTaint: true, maxFallback: delete}", outOfService},
		{"protectedNamespaces", "{allowOutOfServiceTaint: true, protectedNamespaces: [NAMESPACE]}", outOfService},
		{"minEvictionTimeout", "minEvictionTimeout: 5m", func(s *scene) ways {
			return slices.Concat(s.everyDrain(&v1.DrainNode{EvictionTimeout: seconds(0.001), Fallback: deleteFallback}), s.everyDrain(skipEviction),
				ways{kill(s), noExecute(s), harness.Delete(s.node, &v1.DeleteNode{Drain: &v1.DrainNode{PodSelector: "no=pod"}, AllowRunningPods: true})})
		}},
		{"maxFallback", "{maxFallback: delete, deadNodeAfter: 1h}", func(s *scene) ways {
			s.SetNodeReady(s.node, corev1.ConditionUnknown) // Not for long enough.
			force := &v1.DrainNode{Fallback: forceFallback}
			return slices.Concat(urgent(s, &v1.DrainNode{}), superseding(s.everyDrain(force)), ways{kill(s)})
		}},
		{"minEvictionTimeout", "minEvictionTimeout: 100s", func(s *scene) ways {
			s.Pod("slow", s.node, harness.Grace(30))
			return slices.Concat(urgent(s, &v1.DrainNode{}), superseding(s.everyDrain(skipEviction)))
		}},
		{"maxFallback", "{maxFallback: none, deadlineDrainsPerHour: 9}", func(s *scene) ways {
			return slices.Concat(urgent(s, &v1.DrainNode{Fallback: forceFallback}), urgent(s, &v1.DrainNode{MaxGracePeriod: seconds(1)}),
				superseding(s.everyDrain(skipEviction)),
				ways{harness.Delete(s.node, &v1.DeleteNode{Drain: &v1.DrainNode{Deadline: seconds(120)}, AllowRunningPods: true})})
		}},
		{"protectedNodes", "{protectedNodes: [kubernetes.io/hostname], deadlineDrainsPerHour: 9}", func(s *scene) ways { return urgent(s, &v1.DrainNode{}) }},
		{"protectedNamespaces", "{protectedNamespaces: [NAMESPACE], deadlineDrainsPerHour: 9}", func(s *scene) ways {
			return urgent(s, &v1.DrainNode{SkipEviction: true, Fallback: deleteFallback})
		}},
		{"allowOutOfServiceTaint", "{}", func(s *scene) ways {
			return ways{taints(s.t, s.node, corev1.TaintNodeOutOfService+":NoExecute"), taints(s.t, s.node, corev1.TaintNodeOutOfService+"=x:NoSchedule")}
		}},
		{"noExecutePerZonePerMinute", "noExecutePerZonePerMinute: 0", func(s *scene) ways {
			// The second only looks like a swap: the node does not have the taint that it removes.
			return ways{noExecute(s), taints(s.t, s.node, corev1.TaintNodeUnreachable+":NoExecute", corev1.TaintNodeNotReady+"-")}
		}},
	} {
		t.Run(c.rule+" "+c.policy, func(t *testing.T) {
			s := underPolicy(t, c.policy)
			s.Deployment("web", s.node, 1)

			for _, way := range c.ways(s) {
				for _, spec := range []*v1.ActionSpec{way, dry(way)} {
					status := s.Operator.Run(t, spec).GetStatus()
					if status.GetState() != failed || status.GetReason() != v1.Reason_REASON_POLICY || !strings.Contains(status.GetMessage(), c.rule) {
						t.Fatalf("{%v} ended as {%v}", spec, status)
					}
				}
			}

			s.wantNone("writes", s.ownWrites())
		})
	}
}

func TestProtectedPodsAreEvictedButNeverDeleted(t *testing.T) {
	s := underPolicy(t, "protectedNamespaces: [NAMESPACE]")
	s.blocker("db")
	s.Pod("slow", s.node, harness.StopsIn(forever))
	d := &v1.DrainNode{EvictionTimeout: seconds(1), DeleteTimeout: seconds(1), Fallback: forceFallback}

	s.wantText(s.drain(d, failed, v1.Reason_REASON_POLICY).GetMessage(), "protectedNamespaces")

	s.wantNone("deletes", s.deletes(""))
	if len(s.evictions("slow")) == 0 {
		t.Error("the protected pod was not evicted")
	}
}

func TestAPolicyTightenedMidDrainStopsItsFallback(t *testing.T) {
	t.Parallel()
	policy := func(text string) func(*scene) { return func(s *scene) { s.Agent.SetPolicy(s.t, text) } }
	label := func(key string) func(*scene) {
		return func(s *scene) { s.patchNode(s.node, `{"metadata":{"labels":{"`+key+`":""}}}`) }
	}
	for name, tighten := range map[string]func(*scene){
		"no fallback":           policy("maxFallback: none"),
		"paused":                policy("paused: true"),
		"no drains":             policy("actions: [taint]"),
		"the node is protected": label("node-role.kubernetes.io/control-plane"),
		"the node opts out":     label("sluice/skip-drain"),
	} {
		t.Run(name, func(t *testing.T) {
			s := underPolicy(t, "{}")
			s.blocker("db")
			id := s.startBlockedDrain(&v1.DrainNode{EvictionTimeout: seconds(8), Fallback: forceFallback})

			tighten(s)

			s.wantWarning(s.result(id, failed, v1.Reason_REASON_DISRUPTION_BUDGET), "holding back the fallback")
			s.wantNone("deletes", s.deletes(""))
		})
	}
}

func TestAPausedPolicyMakesActionsWaitAndTheirClocksStandStill(t *testing.T) {
	s := underPolicy(t, "paused: true")
	s.blocker("db")
	expiring, err := s.Operator.Client.CreateAction(t.Context(), &v1.CreateActionRequest{
		Cluster: harness.DefaultCluster, Spec: taints(t, s.spare, "a:NoSchedule"), Ttl: seconds(3),
	})
	harness.Check(t, err)
	id := s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(2), Fallback: deleteFallback})
	s.wantText(s.waitsAs(id, v1.Reason_REASON_NO_ROOM).GetMessage(), "paused")
	s.wantWarning(s.run(dry(harness.Drain(s.Node("third"), &v1.DrainNode{})), succeeded, noReason), "would first wait", "paused")

	if status := s.Operator.Wait(t, expiring.GetAction().GetId()).GetStatus(); status.GetState() != v1.State_STATE_EXPIRED {
		t.Errorf("got %v", status)
	}
	s.wantNoWrites()
	s.Agent.SetPolicy(t, "paused: false")

	s.emptied(id, &v1.PodCounts{Deleted: 1})
	if after := s.deletes("db")[0].Time.Sub(s.requests().Writes()[0].Time); after < seconds(2).AsDuration() {
		t.Errorf("the fallback began %s after the cordon", after)
	}
}

func TestMaxConcurrentDrains(t *testing.T) {
	s := alone(t, "maxConcurrentDrains: 10%")
	s.blocker("db")
	first := s.startBlockedDrain(&v1.DrainNode{})
	third := s.Node("third")

	second := s.start(harness.Delete(third, &v1.DeleteNode{Drain: &v1.DrainNode{}}))
	s.wantText(s.waitsAs(second, v1.Reason_REASON_NO_ROOM).GetMessage(), "maxConcurrentDrains is 1")
	s.run(taints(t, s.spare, "a:PreferNoSchedule"), succeeded, noReason)
	s.wantNone("writes", about(s.requests().Writes(), third))

	s.cancel(first)
	s.result(second, succeeded, noReason)
}

func zone(name string) func(*corev1.Node) { return harness.NodeLabel(corev1.LabelTopologyZone, name) }

func TestNoExecuteTaintsArePacedInEachZoneOnItsOwn(t *testing.T) {
	s := underPolicy(t, "noExecutePerZonePerMinute: 1")
	east, west := zone(s.Namespace+"-east"), zone(s.Namespace+"-west")
	e1, e2, e3, w1 := s.Node("e1", east), s.Node("e2", east), s.Node("e3", east), s.Node("w1", west)
	s.SetNodeReady(e2, corev1.ConditionUnknown)
	ifDead := taints(t, e2, "dead:NoExecute")
	ifDead.GetTaintNode().IfReadyStatus = []string{"Unknown"}

	s.run(taints(t, e1, "dead:NoExecute"), succeeded, noReason)
	recovers, next := s.start(ifDead), s.start(taints(t, e3, "dead:NoExecute"))
	s.wantText(s.waitsAs(recovers, v1.Reason_REASON_NO_ROOM).GetMessage(), "noExecutePerZonePerMinute")
	s.run(taints(t, w1, "dead:NoExecute"), succeeded, noReason)

	// A successor finds the zone's last taint on the node.
	s.Agent.Stop(t)
	s.Agent.Start(t)
	s.waitsAs(recovers, v1.Reason_REASON_NO_ROOM)
	s.waitsAs(next, v1.Reason_REASON_NO_ROOM)
	s.wantNone("writes", append(about(s.requests().Writes(), e2), about(s.requests().Writes(), e3)...))

	s.SetNodeReady(e2, corev1.ConditionTrue)
	s.Agent.SetPolicy(t, "noExecutePerZonePerMinute: 12")
	s.result(recovers, skipped, v1.Reason_REASON_CONDITION_NOT_MET)
	s.result(next, succeeded, noReason)
	if gap := about(s.requests().Writes(), e3)[0].Time.Sub(about(s.requests().Writes(), e1)[0].Time); gap < seconds(5).AsDuration() {
		t.Errorf("two taints in one zone came %s apart", gap)
	}
}

func TestTheSwapBetweenNotReadyAndUnreachableIsImmediate(t *testing.T) {
	s := underPolicy(t, "noExecutePerZonePerMinute: 0")
	s.SetNodeReady(s.node, corev1.ConditionFalse)
	s.patchNode(s.node, `{"spec":{"taints":[{"key":"`+corev1.TaintNodeNotReady+`","effect":"NoExecute"}]}}`)

	s.taint(corev1.TaintNodeUnreachable+":NoExecute", corev1.TaintNodeNotReady+":NoExecute-")

	var written corev1.Node
	harness.Check(t, json.Unmarshal(s.requests().Writes()[0].Body, &written))
	taints := slices.DeleteFunc(written.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectNoExecute })
	if len(taints) != 1 || taints[0].Key != corev1.TaintNodeUnreachable {
		t.Errorf("wrote %v", taints)
	}
}
