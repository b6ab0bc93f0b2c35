package console

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	drainPath   = "/clusters/prod/nodes/n1/drain"
	drainForm   = "uid=u1&request_id=r1&"
	rolloutForm = "clusters=prod&selector=a&request_id=r1&nodes=x&mode=reboot&"
)

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct{ target, form, names string }{
		{drainPath, "request_id=r1", "uid: is missing"},
		{drainPath, "uid=u1", "request_id: is missing"},
		{drainPath + "?" + drainForm, "x", "uid: is missing"},
		{drainPath, drainForm + "timeout=10", "timeout: "},
		{drainPath, drainForm + "fallback=Delete", "fallback: "},
		{drainPath, drainForm + "fallback=delete", "bypass_pdbs: "},
		{drainPath, drainForm + "fallback=force-delete&bypass_pdbs=false", "bypass_pdbs: "},
		{drainPath, drainForm + "allow_local_data=false", "allow_local_data: "},
		{drainPath, drainForm + "note=%ff", "not UTF-8"},
		{drainPath, drainForm + "note=%zz", "cannot be read"},
		{drainPath, drainForm + "note=" + strings.Repeat("x", maxFormBytes), "too large"},
		{drainPath + "?timeout=soon", "", `value="soon"`},
		{"/clusters/prod/nodes/n1/uncordon", "", "uid: is missing"},
		{"/clusters/prod/nodes/n1%2Fdrain%3F/uncordon?uid=u1", "", "not the name of a node"},
		{"/clusters/prod/nodes/..%2F..%2F..%2Fstop%3F/drain", "", "not the name of a node"},
		{"/clusters/%ff", "", "not UTF-8"},
		{"/actions?state=odd", "", "state: "},
		{"/rollouts?state=odd", "", "state: "},
		{"/rollouts/new?mode=odd", "", "mode: "},
		{"/rollouts/new", rolloutForm + "canary=99999999999", "canary: "},
		{"/rollouts/new", rolloutForm + "fallback=delete", "bypass_pdbs: "},
		{"/rollouts/r/resume", "skip_failed=no", "skip_failed: "},
	} {
		r.want(signedIn(request(c.target, c.form)), http.StatusBadRequest, c.names)
	}
	equal(t, "writes", r.calls("CreateAction")+r.calls("CreateRollout")+r.calls("ResumeRollout"), 0)
}

func TestADrainLosesNothingByDefault(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.want(signedIn(request(drainPath+"?fallback=delete", drainForm)), http.StatusSeeOther)
	want := &v1.CreateActionRequest{Cluster: "prod", RequestId: "r1", Spec: &v1.ActionSpec{NodeName: "n1", NodeUid: "u1", Kind: &v1.ActionSpec_DrainNode{
		DrainNode: &v1.DrainNode{Fallback: v1.Fallback_FALLBACK_NONE, ProtectUnmanaged: true, ProtectLocalData: true},
	}}}
	if got := r.requests["CreateAction"][0]; !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALinkCannotGiveConsent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.answer("PlanRemoval", &v1.PlanRemovalResponse{Status: &v1.Status{Nodes: []*v1.NodeReport{{Uid: "planned"}}}}, nil)
	page := r.want(signedIn(request(drainPath+"?fallback=delete&bypass_pdbs=on&uid=linked&request_id=linked", "")), http.StatusOK,
		`<input type="checkbox" name="bypass_pdbs" required>`, `name="uid" value="planned"`).Body.String()
	equal(t, "fields for consent", strings.Count(page, "bypass_pdbs"), 1)
	equal(t, "values from the link", strings.Count(page, "linked"), 0)
}

func TestStopEverythingSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	r, down := newRig(t), status.Error(codes.Unavailable, "the database failed")
	r.answer("PauseClusters", nil, down)
	r.want(signedIn(request("/stop", "x")), http.StatusServiceUnavailable, "database failed")
	equal(t, "cancels without a pause", r.calls("CancelFleetActions"), 0)

	r.answer("PauseClusters", nil, nil)
	r.answer("CancelFleetActions", nil, down)
	r.want(signedIn(request("/stop", "x")), http.StatusServiceUnavailable, "clusters are paused, but some actions may not have been canceled")
}

func TestStopEverythingOutlastsItsVisitorAndALongReason(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx, hangUp := context.WithCancel(t.Context())
	r.during = map[string]func(){"PauseClusters": hangUp}
	r.want(signedIn(request("/stop", "reason="+strings.Repeat("止", 200))).WithContext(ctx), http.StatusSeeOther)
	equal(t, "cancels", r.calls("CancelFleetActions"), 1)
	pause, _ := r.requests["PauseClusters"][0].(*v1.PauseClustersRequest)
	equal(t, "the reason fits", len(pause.GetReason()) <= spec.MaxPauseReasonBytes, true)
}
