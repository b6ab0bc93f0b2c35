package handlers_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/internal/action"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// interceptor sees each request first, and fails those for which allow returns false.
type interceptor struct {
	next  http.RoundTripper
	allow func(*http.Request) bool
}

func (i interceptor) RoundTrip(request *http.Request) (*http.Response, error) {
	if i.allow(request) {
		return i.next.RoundTrip(request)
	}
	response := httptest.NewRecorder()
	response.WriteHeader(http.StatusBadRequest)
	return response.Result(), nil
}

func newInterceptedRig(t *testing.T, allow func(*http.Request) bool) *rig {
	t.Helper()
	config := rest.CopyConfig(harness.SharedCluster(t).AgentIdentity(t, true).Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return interceptor{next, allow} })
	return newRig(t, handlers.Options{Config: config})
}

func TestAPoolFailsIfANodeThatFinishedLateCannotBeVerified(t *testing.T) {
	var patches atomic.Int32
	r := newInterceptedRig(t, func(request *http.Request) bool {
		// The second patch ends the drain.
		if request.Method == http.MethodPatch && patches.Add(1) == 2 {
			time.Sleep(action.VerifiedFor)
		}
		return patches.Load() < 2 || request.URL.Path != "/api/v1/pods"
	})
	pool := harness.DrainPool(&v1.DrainPool{NodeSelector: corev1.LabelHostname + "=" + r.node, MaxUnavailable: "100%"})

	status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: pool}, confirms(9))

	if nodes := status.GetNodes(); status.GetState() != v1.State_STATE_FAILED || len(nodes) != 1 || nodes[0].GetSafeToPowerOff() {
		t.Errorf("got {%v}", status)
	}
}

func TestACordonLeavesAloneADrainThatCordonsJustBeforeIt(t *testing.T) {
	const drains = `{"v":1,"action":"other","draining":true,"cordon":"other"}`
	var r *rig
	var once sync.Once
	r = newInterceptedRig(t, func(request *http.Request) bool {
		if request.Method == http.MethodPatch {
			once.Do(func() {
				patch := fmt.Sprintf(`{"spec":{"unschedulable":true},"metadata":{"annotations":{"sluice/record":%q}}}`, drains)
				_, err := r.cluster.Client.CoreV1().Nodes().Patch(t.Context(), r.node, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "sluice"})
				harness.Check(t, err)
			})
		}
		return true
	})

	status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: harness.Cordon(r.node)}, confirms(9))

	if got := r.GetNode(r.node).Annotations["sluice/record"]; status.GetState() != v1.State_STATE_SUCCEEDED || got != drains {
		t.Errorf("got {%v}, and the record %s", status, got)
	}
}
