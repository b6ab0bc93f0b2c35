//go:build browser

package browser

import (
	"net/http"
	"testing"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestALinkSurvivesSigningInAndThePageEndsWithTheToken(t *testing.T) {
	t.Parallel()
	const link = "/actions?cluster=prod&state=failed"
	tab, token := newTab(t), newToken(t, v1.Role_ROLE_READ)
	equal(t, "the status with no token", tab.Open(link), http.StatusUnauthorized)
	wantFit(t, tab)
	tab.Type("[name=token]", "wrong")
	equal(t, "the status with a wrong token", tab.Submit(), http.StatusUnauthorized)
	equal(t, "the status with an agent's token", signIn(tab, newToken(t, v1.Role_ROLE_AGENT, prod).GetSecret()), http.StatusForbidden)
	tab.Await("main [role=alert]", "agent's token")

	equal(t, "the status with a good token", signIn(tab, token.GetSecret()), http.StatusOK)
	equal(t, "the page", tab.Eval("location.pathname + location.search"), link)
	equal(t, "the cookies that a script can read", tab.Eval("document.cookie"), "")

	tab.Click(".session summary")
	equal(t, "the status after signing out", tab.Follow(".session button"), http.StatusUnauthorized)

	signIn(tab, token.GetSecret())
	tab.Await("#live", "Live")
	_, err := stack.admin.RevokeToken(asAdmin(t), &v1.RevokeTokenRequest{Id: token.GetToken().GetId()})
	harness.Check(t, err)
	tab.Await("main", "Sign in", "expired or was revoked")
}

func TestAReadTokenSeesNoControlsAndCannotUseThem(t *testing.T) {
	t.Parallel()
	s := newScene(t).guard()
	action, rollout := s.startDrain(""), startRollout(t, newPool(t, 1))
	tab := visit(t, v1.Role_ROLE_READ, "/")
	for path, loaded := range map[string]string{
		"/": "#tiles", s.clusterPage(): "#node-table", "/actions/" + action: "#pods", "/rollouts": "#rollouts", "/rollouts/" + rollout: "#grid",
	} {
		tab.Open(path)
		tab.Await(loaded)
		controls := tab.Count(`main form[method=post], a[href*="/drain"], a[href*="/uncordon"], a[href^="/rollouts/new"], a[href="/stop"], a[href="/webhooks"]`)
		equal(t, "controls on "+path, controls, 0)
	}
	for _, path := range []string{s.drainPage(), "/stop", "/webhooks"} {
		equal(t, "the status of "+path, tab.Open(path), http.StatusForbidden)
	}
	for _, path := range []string{"/actions/" + action + "/cancel", "/rollouts/" + rollout + "/abort", "/stop"} {
		equal(t, "the status of a POST to "+path, tab.Eval(`fetch("`+path+`", {method: "POST"}).then(r => r.status)`), "403")
	}
	equal(t, "whether the drain was canceled", s.actions()[0].GetCancelRequested(), false)
	equal(t, "the rollout's state", getRollout(t, rollout).GetState(), v1.RolloutState_ROLLOUT_STATE_RUNNING)
}

func TestAHiddenTabLetsGoOfItsStreamAndCatchesUp(t *testing.T) {
	t.Parallel()
	tab := visit(t, v1.Role_ROLE_READ, "/clusters?prefix=unseen")
	tab.Await("#live", "Live")
	// A headless browser hides no tab by itself.
	setHidden := func(hidden string) {
		tab.Eval(`(Object.defineProperty(document, "hidden", {value: ` + hidden + `, configurable: true}), document.dispatchEvent(new Event("visibilitychange")))`)
	}
	tab.Eval(`window.EventSource = class extends EventSource { constructor(url) { super(url); window.stream = this; } }`)
	setHidden("false")
	setHidden("true")
	equal(t, "whether the stream is closed", tab.Eval("stream.readyState === EventSource.CLOSED"), "true")

	addCluster(t, "unseen", nil)
	setHidden("false")
	tab.Await("#cluster-unseen")
}

func TestAPageSaysWhenItIsDisconnectedAndCatchesUp(t *testing.T) {
	tab := visit(t, v1.Role_ROLE_READ, "/clusters?prefix=late")
	tab.Await("#live", "Live")
	tab.Await("#clusters", "No cluster matches")

	stack.server.Stop(t)
	tab.Await("#offline", "Disconnected")
	stack.server.Start(program)
	addCluster(t, "late", nil)

	tab.Await("#cluster-late")
	equal(t, "banners that are shown", tab.Count("#offline:not([hidden])"), 0)
	harness.Await(t, func() error { // The other tests need the agent back.
		_, err := stack.operator.InspectNodes(asAdmin(t), &v1.InspectNodesRequest{Cluster: prod})
		return err
	})
}
