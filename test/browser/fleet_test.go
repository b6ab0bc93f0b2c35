//go:build browser

package browser

import (
	"fmt"
	"net/http"
	"testing"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func pauseOf(t *testing.T, cluster string) *v1.Pause {
	t.Helper()
	response, err := stack.fleet.GetCluster(asAdmin(t), &v1.GetClusterRequest{Name: cluster})
	harness.Check(t, err)
	return response.GetCluster().GetPause()
}

func TestAStuckDrainAppearsWhileSomeoneTypesAndIsCanceled(t *testing.T) {
	t.Parallel()
	s := newScene(t).guard()
	tab := visit(t, v1.Role_ROLE_WRITE, "/")
	tab.Await("#live", "Live")
	tab.Resize(1280, 300)
	tab.Click("#pause-all summary")
	tab.Type("#pause-all [name=reason]", "half a sen")
	tab.Eval("scrollTo(0, 40)")

	id := s.startDrain("")
	tab.Await(fmt.Sprintf("#stuck article:has(a[href$=%q])", id), "PodDisruptionBudget", s.Namespace+"/guard", "Remedy", s.node, s.pod)
	equal(t, "how far the page is scrolled", tab.Eval("scrollY"), "40")
	tab.Press("tence")
	equal(t, "the typed text", tab.Eval(`document.querySelector("#pause-all[open] [name=reason]").value`), "half a sentence")
	tab.Press("\x1b")
	equal(t, "open menus after Escape", tab.Count(".menu[open]"), 0)
	wantFit(t, tab)

	tab.Follow(fmt.Sprintf("#stuck a[href$=%q]", id))
	tab.Await("h1", "Stuck")
	tab.Await("#power", "Not safe to power off")
	equal(t, "cordoned", s.cordoned(), true)
	tab.Click("#cancel summary")
	tab.Follow("#cancel button")
	tab.Await("h1", "Canceled")
	equal(t, "cordoned", s.cordoned(), false)
}

func TestStopEverythingAndPauseTheFleet(t *testing.T) {
	running, later := newScene(t).guard(), newScene(t)
	running.startDrain("")
	harness.Eventually(t, "the cordon", running.cordoned)
	tab := visit(t, v1.Role_ROLE_WRITE, "/")

	tab.Follow("a[href='/stop']")
	tab.Await("main", "Every cluster will be paused", "Every unfinished action will be canceled", running.node)
	wantFit(t, tab)
	tab.Type("[name=reason]", markup)
	tab.Follow("#confirm button")
	tab.Await(".notice", "1 running action")
	wantText(t, tab, "#fleet-pause")
	equal(t, "the drain's state", running.result().GetState(), v1.State_STATE_CANCELED)
	equal(t, "cordoned", running.cordoned(), false)

	tab.Open("/actions/" + later.startDrain(""))
	tab.Await("#held", "The cluster is paused")
	tab.Await("h1", "Pending")
	tab.Open("/")
	tab.Click("#resume-all summary")
	tab.Follow("#resume-all button")
	equal(t, "safe to power off", later.result().GetSafeToPowerOff(), true)

	tab.Click("#pause-all summary")
	tab.Follow("#pause-all button")
	equal(t, "whether the fleet is paused", pauseOf(t, prod) != nil, true)
	tab.Click("#resume-all summary")
	tab.Follow("#resume-all button")
	equal(t, "the pause", pauseOf(t, prod), nil)
}

func TestAClusterWithNoAgentIsPausedAndResumed(t *testing.T) {
	t.Parallel()
	addCluster(t, "lonely", nil)
	tab := visit(t, v1.Role_ROLE_WRITE, "/clusters/lonely")
	tab.Await("#facts", "Never seen")
	tab.Await("#no-answer", "agent")

	tab.Click("#pause summary")
	tab.Type("#pause [name=reason]", markup)
	tab.Submit()
	equal(t, "the reason", pauseOf(t, "lonely").GetReason(), markup)
	equal(t, "another cluster's pause", pauseOf(t, prod), nil)
	tab.Open("/")
	wantText(t, tab, "#pause-lonely")

	tab.Follow("#pause-lonely a")
	tab.Follow("#resume button")
	equal(t, "the pause", pauseOf(t, "lonely"), nil)
	equal(t, "the status of an unknown cluster", tab.Open("/clusters/nowhere"), http.StatusNotFound)
}

func TestClustersArePagedAndSearched(t *testing.T) {
	t.Parallel()
	for i := range 60 {
		addCluster(t, fmt.Sprintf("edge-%02d", i), map[string]string{"ring": fmt.Sprint(i % 20)})
	}
	tab := visit(t, v1.Role_ROLE_READ, "/clusters")
	tab.Type("[name=prefix]", "edge-")
	tab.Submit()
	equal(t, "rows on the first page", tab.Count("tbody tr"), 50)
	wantFit(t, tab)
	tab.Follow("#next-page")
	equal(t, "rows on the second page", tab.Count("tbody tr"), 10)

	tab.Type("[name=selector]", "ring in (7")
	equal(t, "the status with a bad selector", tab.Submit(), http.StatusBadRequest)
	tab.Await("#problem", "selector")
	tab.Type("[name=selector]", ")")
	tab.Submit()
	equal(t, "rows that match", tab.Count("tbody tr"), 3)
}
