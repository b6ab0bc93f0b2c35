//go:build browser

package browser

import (
	"net/http"
	"path"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// resend posts the confirmation as a second click would, and returns where that leads.
const resend = `(form => fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))}))(document.forms.confirm).then(r => r.url)`

func TestADrainIsPlannedConfirmedOnceAndUndone(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	tab := visit(t, v1.Role_ROLE_WRITE, s.clusterPage())
	tab.Await("#node-"+s.node, "Ready", "0%", "Yes")
	equal(t, "nodes that match the selector", tab.Count("#node-table tbody tr"), 2)
	wantFit(t, tab)

	tab.Follow("#node-" + s.node + " a[href$='/drain']")
	tab.Await("#plan", "would succeed")
	tab.Await("#moves", s.pod, s.Namespace+"-spare")
	wantFit(t, tab)
	equal(t, "cordoned by the plan", s.cordoned(), false)

	tab.Type("#confirm [name=note]", markup)
	first := tab.Eval(resend)
	tab.Follow("#confirm button")
	equal(t, "the page after a second click", tab.Eval("location.href"), first)
	tab.Await("#power", "Safe to power off")
	tab.Await("#pods", s.pod, "Evicted")
	tab.Await("#timeline", "Created", "on-call", "Started", "Ended")
	wantText(t, tab, "#note")
	wantFit(t, tab)
	equal(t, "actions", len(s.actions()), 1)
	equal(t, "pods on the node", len(s.PodsOn(s.node)), 0)
	equal(t, "cordoned", s.cordoned(), true)
	equal(t, "warnings of a later action", tab.Count("#later"), 0)

	tab.Follow("#uncordon")
	tab.Follow("#confirm button")
	tab.Await("h1", "Uncordon", "Succeeded")
	equal(t, "cordoned", s.cordoned(), false)

	tab.Open("/actions/" + path.Base(first))
	tab.Await("#later", "may no longer be true", "Uncordon")

	tab.Open("/actions")
	tab.Type("[name=cluster]", prod)
	tab.Type("[name=node]", s.node)
	tab.Submit()
	equal(t, "the node's actions", tab.Count("#actions tbody tr"), 2)
	wantText(t, tab, "#actions")
	wantFit(t, tab)
	tab.Follow("#tabs a[href*=failed]")
	tab.Await("#actions", "No action matches")
}

func TestAConfirmationSparesANodeThatHasTakenTheName(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	tab := visit(t, v1.Role_ROLE_WRITE, s.drainPage())
	harness.Check(t, stack.cluster.Client.CoreV1().Nodes().Delete(t.Context(), s.node, metav1.DeleteOptions{}))
	s.Node("old")

	tab.Follow("#confirm button")
	tab.Await("#result", "Not safe to power off", "Node replaced")
	equal(t, "cordoned", s.cordoned(), false)
}

func TestAPDBIsBypassedOnlyIfThatIsChosenPlannedAndTicked(t *testing.T) {
	t.Parallel()
	s := newScene(t).guard()
	tab := visit(t, v1.Role_ROLE_WRITE, s.drainPage()+"?timeout=1s")
	tab.Await("#plan", "would not succeed")
	tab.Await("#pods", "PodDisruptionBudget guard", "Remedy")
	tab.Follow("#confirm button")
	tab.Await("h1", "Failed")
	tab.Await("#power", "Not safe to power off")
	equal(t, "the pod on the node", s.PodsOn(s.node)[0].Name, s.pod)

	tab.Follow("#again")
	tab.Type("[name=timeout]", "1s")
	tab.Press("\tD") // "Delete them, bypassing PDBs"
	equal(t, "confirmations that can be sent before the plan is updated", tab.Count("#confirm button:enabled"), 0)
	tab.Follow("#options button")
	tab.Await("#plan", "only by deleting pods")
	tab.Eval(`document.querySelector("[name=bypass_pdbs]").required = false`)
	equal(t, "the status without the tick", tab.Follow("#confirm button"), http.StatusBadRequest)
	equal(t, "actions", len(s.actions()), 1)

	tab.Open(s.drainPage() + "?timeout=1s&fallback=delete")
	tab.Click("[name=bypass_pdbs]")
	tab.Follow("#confirm button")
	equal(t, "pods deleted", s.result().GetCounts().GetDeleted(), 1)
}

func TestTheControlsWorkWithoutScript(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	tab := visit(t, v1.Role_ROLE_WRITE, "/")
	tab.DisableScript()
	tab.Open(s.clusterPage())
	tab.Follow("#node-" + s.node + " a[href$='/drain']")
	tab.Follow("#confirm button")
	equal(t, "safe to power off", s.result().GetSafeToPowerOff(), true)
	tab.Await("#details", "UTC")

	tab.Open(s.clusterPage())
	tab.Follow("#node-" + s.node + " a[href*='/uncordon']")
	tab.Follow("#confirm button")
	equal(t, "the uncordon's state", s.result().GetState(), v1.State_STATE_SUCCEEDED)
	equal(t, "cordoned", s.cordoned(), false)
}
