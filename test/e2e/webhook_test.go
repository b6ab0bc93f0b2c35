package e2e

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const webhookName = "evictions.example.com"

// A webhook's mood is the code that it refuses with, or one of these.
const (
	agrees = 0
	isDown = -1
)

// webhook puts a real admission webhook on the scene's evictions, and returns its mood for the test to change.
func (s *scene) webhook(pod string, initially int32) *atomic.Int32 {
	s.t.Helper()
	mood := &atomic.Int32{}
	mood.Store(initially)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		code := mood.Load()
		if json.NewDecoder(r.Body).Decode(&review) != nil || code == isDown {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: code == agrees,
			// Long enough to be cut, and with every cut falling inside a character.
			Result: &metav1.Status{Code: code, Message: "a backup is running " + strings.Repeat("\U0001F4BE", 400)},
		}
		_ = json.NewEncoder(w).Encode(review) // The API server reports an answer that it did not get.
	}))
	s.t.Cleanup(server.Close)
	s.Create(&registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: webhookName, AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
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
		err := s.tryEviction(pod)
		return err != nil && strings.Contains(err.Error(), webhookName)
	})
	return mood
}

// tryEviction returns what the API server would answer.
func (s *scene) tryEviction(pod string) error {
	return s.client.PolicyV1().Evictions(s.Namespace).Evict(s.t.Context(), &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: pod}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
	})
}

func TestAWebhookIsAskedAgainUntilItRelents(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mood int32
		says string
	}{
		"denies as a bad request": {http.StatusBadRequest, "a backup is running"},
		"denies as forbidden":     {http.StatusForbidden, "a backup is running"},
		"denies as if throttling": {http.StatusTooManyRequests, "a backup is running"},
		"is down":                 {isDown, "failed calling webhook"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			mood := s.webhook(s.Deployment("db", s.node, 1)[0].Name, c.mood)
			id := s.startDrain(&v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})

			report := s.wantPod(s.held(id, "db", v1.Reason_REASON_WEBHOOK), "db", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_WEBHOOK, webhookName)
			s.wantText(report.GetMessage(), c.says)
			mood.Store(agrees)

			s.emptied(id, &v1.PodCounts{Evicted: 1})
			s.wantNone("deletes", s.deletes(""))
		})
	}
}

func TestTheFallbackDeletesOnAWebhooksRefusalButNotOnItsOutage(t *testing.T) {
	s := newScene(t)
	mood := s.webhook(s.Deployment("db", s.node, 1)[0].Name, isDown)
	d := &v1.DrainNode{EvictionTimeout: seconds(1), Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}

	s.drain(d, failed, v1.Reason_REASON_WEBHOOK)
	s.wantNone("deletes", s.deletes(""))

	mood.Store(http.StatusForbidden)
	status := s.emptied(s.startDrain(d), &v1.PodCounts{Deleted: 1})
	s.wantPod(status, "db", v1.Outcome_OUTCOME_DELETED, v1.Reason_REASON_WEBHOOK, webhookName)
}
