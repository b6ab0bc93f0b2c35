package harness

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EvictionWebhookName is what the API server calls the webhook of EvictionWebhook.
const EvictionWebhookName = "evictions.example.com"

// EvictionWebhook puts a real admission webhook on the evictions in the fixture's namespace. While answer
// returns nil, the webhook is down. It waits until the pod's eviction fails, so the first answer must not allow it.
func (f *Fixture) EvictionWebhook(pod string, answer func() *admissionv1.AdmissionResponse) {
	f.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		response := answer()
		if json.NewDecoder(r.Body).Decode(&review) != nil || response == nil {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		response.UID, review.Response = review.Request.UID, response
		_ = json.NewEncoder(w).Encode(review) // The API server reports an answer that it did not get.
	}))
	f.t.Cleanup(server.Close)
	f.Create(&registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.Namespace},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: EvictionWebhookName, AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.Namespace}},
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
		}},
	})
	Eventually(f.t, "the webhook to be called", func() bool {
		err := f.TryEviction(pod)
		return err != nil && strings.Contains(err.Error(), EvictionWebhookName)
	})
}

// TryEviction returns what the API server would answer.
func (f *Fixture) TryEviction(pod string) error {
	return f.cluster.Client.PolicyV1().Evictions(f.Namespace).Evict(f.t.Context(), &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: pod}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
	})
}
