//go:build browser

package browser

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const admissionWebhook = "backups.example.com"

// refuseEvictions puts an admission webhook on the scene's namespace.
func (s *scene) refuseEvictions(message string) {
	s.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Code: http.StatusForbidden, Message: message}}
		_ = json.NewEncoder(w).Encode(review) // The API server reports an answer that it did not get.
	}))
	s.t.Cleanup(server.Close)
	s.Create(&registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: admissionWebhook, AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}},
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
		}},
	})
	harness.Eventually(s.t, "the webhook to be called", func() bool {
		err := stack.cluster.Client.PolicyV1().Evictions(s.Namespace).Evict(s.t.Context(), &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.pod}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		})
		return err != nil && strings.Contains(err.Error(), admissionWebhook)
	})
}

func TestAnAdmissionWebhooksRefusalStaysText(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// The line breaks would end the event, and begin another, if a stream sent them as they are.
	s.refuseEvictions(markup + "\r\n\r\nevent: content\ndata: \"<img src=x>\"\n\n")
	tab := visit(t, v1.Role_ROLE_READ, "/")
	id := s.startDrain("")

	blocker := fmt.Sprintf("#stuck article:has(a[href$=%q])", id)
	tab.Await(blocker, "Webhook", admissionWebhook)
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
