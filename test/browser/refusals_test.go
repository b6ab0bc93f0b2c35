//go:build browser

package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestAnAdmissionWebhooksRefusalStaysText(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// The line breaks would end the event, and begin another, if a stream sent them as they are.
	message := markup + "\r\n\r\nevent: content\ndata: \"<img src=x>\"\n\n"
	s.EvictionWebhook(s.pod, func() *admissionv1.AdmissionResponse {
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Message: message}}
	})
	tab := visit(t, v1.Role_ROLE_READ, "/")
	id := s.startDrain("")

	blocker := fmt.Sprintf("#stuck article:has(a[href$=%q])", id)
	tab.Await(blocker, "Webhook", harness.EvictionWebhookName)
	wantText(t, tab, blocker)
	tab.Follow(blocker + " a")
	wantText(t, tab, "#pods")
}

func TestAReceiversRefusalStaysText(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, markup, http.StatusBadGateway) }))
	t.Cleanup(receiver.Close)
	tab := visit(t, v1.Role_ROLE_ADMIN, "/")
	tab.Follow("nav a[href='/webhooks']")
	tab.Await("#webhooks", "There are no webhooks")

	addCluster(t, "hooked", nil)
	created, err := stack.webhooks.CreateWebhook(asAdmin(t), &v1.CreateWebhookRequest{Url: receiver.URL, Clusters: []string{"hooked"}})
	harness.Check(t, err)
	action, err := stack.operator.CreateAction(asAdmin(t), &v1.CreateActionRequest{Cluster: "hooked", Spec: harness.Cordon("n1")})
	harness.Check(t, err)
	_, err = stack.operator.CancelAction(asAdmin(t), &v1.CancelActionRequest{Id: action.GetAction().GetId()})
	harness.Check(t, err)

	row := "#webhook-" + created.GetWebhook().GetId()
	tab.Await(row, receiver.Listener.Addr().String(), "Failing", "502")
	equal(t, "pending events", tab.Eval(`document.querySelector("[data-label='Pending events']").innerText`), "1")
	wantText(t, tab, row)
	wantFit(t, tab)
}
