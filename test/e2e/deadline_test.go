package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// The deadline is far off, so that a slow machine cannot miss it. Long grace periods bring last moments near.
const (
	notice     = 10 * time.Minute
	lastMoment = 3 * time.Second
)

// dueSoon gives pods the grace period that puts their last moment at lastMoment.
var dueSoon = harness.Grace(int64((notice - 5*time.Second - lastMoment).Seconds()))

func withNotice() *v1.DrainNode { return &v1.DrainNode{Deadline: durationpb.New(notice)} }

// graceOf is what a pod was first given. On a slow machine, a delete may have overtaken its eviction.
func (s *scene) graceOf(pod string) int64 {
	return *s.optionsOf(slices.Concat(s.evictions(pod), s.deletes(pod))[0]).GracePeriodSeconds
}

func TestADeadlineDrainAndItsDryRun(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 2)
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	s.blocker("single")
	s.StatefulSet("db", s.node, 1, dueSoon)
	s.Budget("db", "db", harness.MinAvailable("1"))
	s.StatefulSet("slow", s.node, 1, harness.Grace(3600))

	predicted := s.run(dry(harness.Drain(s.node, withNotice())), succeeded, noReason)
	s.wantNoWrites()
	created := s.Operator.Create(t, harness.Drain(s.node, withNotice()))
	actual := s.result(created.GetId(), succeeded, noReason)

	for _, status := range []*v1.Status{predicted, actual} {
		s.wantPod(status, "single", v1.Outcome_OUTCOME_EVICTED, v1.Reason_REASON_REPLACEMENT)
		s.wantText(reportOf(status, "db").GetMessage(), "deleted at its last moment")
		s.wantText(reportOf(status, "slow").GetMessage(), "of its 1h0m0s grace period")
		if !reportOf(status, "slow").GetCutShort() || reportOf(status, "single").GetCutShort() || status.GetCounts().GetCutShort() == 0 {
			t.Errorf("want slow cut short, and not single: %v", status)
		}
	}
	if deletes := s.deletes("db"); len(deletes) != 1 || deletes[0].Time.Before(created.GetCreateTime().AsTime().Add(lastMoment)) {
		t.Errorf("want one delete, no sooner than %s after %s; got:\n%s", lastMoment, created.GetCreateTime().AsTime(), deletes)
	}
	if grace := s.graceOf("slow"); grace > int64(notice.Seconds())-2 || !actual.GetSafeToPowerOff() {
		t.Errorf("want a grace period that ends before the deadline, and a safe result; got %v and %v", grace, actual)
	}
}

func TestADeadlineCountsFromCreationAcrossRestarts(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.StatefulSet("slow", s.node, 1, harness.Grace(3600), harness.StopsIn(forever))
	s.Agent.Stop(t)
	created := s.Operator.Create(t, harness.Drain(s.node, withNotice()))
	harness.Eventually(t, "the action to age", func() bool { return time.Since(created.GetCreateTime().AsTime()) > 4*time.Second })

	s.Agent.Start(t)
	s.held(created.GetId(), "slow", v1.Reason_REASON_TERMINATING)
	s.Agent.Stop(t)
	s.stop("slow-0")
	s.Agent.Start(t)

	if status := s.result(created.GetId(), succeeded, noReason); status.GetCounts().GetCutShort() != 1 {
		t.Errorf("the restart has lost the pod that was cut short: %v", status)
	}
	if grace := s.graceOf("slow"); grace > int64(notice.Seconds())-4-2 {
		t.Errorf("a grace period of %d s ignores the time for which the action waited", grace)
	}
}

func TestADeadlineDrainNeedsNoRightToReplaceFirst(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{NoReplaceFirst: true})
	s.Deployment("single", s.node, 1)

	s.wantWarning(s.emptied(s.startDrain(withNotice()), &v1.PodCounts{Evicted: 1}), "cannot be replaced first", "rbac.replaceFirst")
}

func TestRequestsThatHangDoNotCostAPodItsLastMoment(t *testing.T) {
	s, set := newProxiedScene(t)
	s.StatefulSet("db", s.node, 1, dueSoon)
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if !strings.HasSuffix(r.URL.Path, "/eviction") && !strings.HasSuffix(r.URL.Path, "/status") {
			return false
		}
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice that the agent has hung up.
		<-r.Context().Done()
		return true
	})

	status := s.drain(withNotice(), succeeded, noReason)

	s.wantText(s.wantPod(status, "db", v1.Outcome_OUTCOME_DELETED, v1.Reason_REASON_KUBERNETES_ERROR).GetMessage(), "no answer came in time")
}

// The fallback waits for a confirmation that never comes, and the lease runs out.
func TestAnOutageOfTheServerDoesNotCostAPodItsLastMoment(t *testing.T) {
	s, _ := newProxiedScene(t, "--lease-duration=3s")
	s.StatefulSet("db", s.node, 1, harness.Grace(int64((notice - 15*time.Second).Seconds())))
	s.Budget("db", "db", harness.MinAvailable("1"))
	drain := withNotice()
	drain.EvictionTimeout, drain.Fallback = seconds(6), deleteFallback
	id := s.startDrain(drain)
	s.Operator.WaitFor(t, id, "the drain to start", func(status *v1.Status) bool { return status.GetCordoned() })

	s.Server.Kill()
	harness.Eventually(t, "the pod to go", func() bool { return len(s.PodsOn(s.node)) == 0 })

	s.Server.Start(t)
	s.result(id, succeeded, noReason)
}

func TestPodsThatOutlastTheDeadlineFailTheDrain(t *testing.T) {
	s := newScene(t)
	s.Pod("hung", s.node, harness.StopsIn(forever))

	status := s.drain(&v1.DrainNode{Deadline: seconds(1)}, failed, v1.Reason_REASON_DEADLINE)

	if !reportOf(status, "hung").GetCutShort() {
		t.Errorf("the pod is not reported as cut short: %v", status)
	}
	s.wantCordoned(true)
	s.wantNone("force-deletes", s.deletes("").Where(func(r localcluster.Request) bool { return *s.optionsOf(r).GracePeriodSeconds == 0 }))
}
