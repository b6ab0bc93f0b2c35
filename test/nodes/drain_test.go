//go:build linux && realnodes

package nodes_test

import (
	"slices"
	"testing"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
	"github.com/sluice/sluice/test/nodecluster"
)

func TestAPodThatIgnoresSIGTERMGetsItsWholeGracePeriod(t *testing.T) {
	const grace = 8 * time.Second
	s := newScene(t)
	// With the probe, Ready proves that the program has set up its signal handler.
	s.Deployment("deaf", s.node.Name, 1, nodecluster.WebServer(), nodecluster.IgnoresSIGTERM(), harness.Grace(int64(grace.Seconds())))
	harness.Eventually(t, "the pod to be Ready", func() bool { return harness.PodReady(&s.Pods("deaf")[0]) })
	pod := s.Pods("deaf")[0]
	containers := s.containers(pod)

	// Eviction times out first, so that the fallback has its chance to cut the grace period short.
	s.drain(s.node.Name, "--timeout", "2s", "--fallback", "force-delete")

	s.checkEnded(containers)
	evictions := s.Requests(t).Of("create", "pods/eviction").Where(func(r localcluster.Request) bool { return r.Name == pod.Name })
	if len(evictions) == 0 {
		t.Fatal("the pod was not evicted")
	}
	if lived := containers[pod.Name].AwaitEnd(t).Sub(evictions[0].Time); lived < grace {
		t.Errorf("the container ended %s after its eviction; want at least %s", lived, grace)
	}
}

func TestAStaticPodIsLeft(t *testing.T) {
	s := newScene(t)
	manifest := s.NewPod("static", "", nodecluster.Workload())
	manifest.Namespace = s.Namespace
	s.node.RunStaticPod(t, manifest)
	mirror := s.AwaitPods("static", s.node.Name, 1)[0]
	static := s.Container(t, &mirror)
	web := s.containers(s.Deployment("web", s.node.Name, 1, nodecluster.Workload())...)

	status := s.drain(s.node.Name)

	s.checkEnded(web)
	if pods := s.PodsOn(s.node.Name); len(pods) != 1 || pods[0].UID != mirror.UID || !static.Running() {
		t.Errorf("want only the same mirror pod, with its container running (it is: %t); have %v", static.Running(), pods)
	}
	if !slices.ContainsFunc(status.GetPods(), func(p *sluicev1.PodReport) bool {
		return p.GetName() == mirror.Name && p.GetReason() == sluicev1.Reason_REASON_MIRROR_POD
	}) {
		t.Errorf("the result does not name the mirror pod: %v", status)
	}
}
