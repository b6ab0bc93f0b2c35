package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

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
	s.EvictionWebhook(pod, func() *admissionv1.AdmissionResponse {
		code := mood.Load()
		if code == isDown {
			return nil
		}
		// Long enough to be cut, and with every cut falling inside a character.
		message := "a backup is running " + strings.Repeat("\U0001F4BE", 400)
		return &admissionv1.AdmissionResponse{Allowed: code == agrees, Result: &metav1.Status{Code: code, Message: message}}
	})
	return mood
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

			report := s.wantPod(s.held(id, "db", v1.Reason_REASON_WEBHOOK), "db", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_WEBHOOK, harness.EvictionWebhookName)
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
	s.wantPod(status, "db", v1.Outcome_OUTCOME_DELETED, v1.Reason_REASON_WEBHOOK, harness.EvictionWebhookName)
}
