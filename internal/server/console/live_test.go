package console

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// follow reads a stream while meanwhile runs. It then revokes the token, which has to end the stream.
func (r *rig) follow(target string, meanwhile func()) string {
	go func() {
		meanwhile()
		r.answer("GetCaller", nil, status.Error(codes.Unauthenticated, "revoked"))
	}()
	return r.want(signedIn(request(target, "")), http.StatusOK).Body.String()
}

func TestAStreamSendsOnlyChangesAndEndsWithItsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(t), time.Now()
		events := r.follow("/live/", func() {
			time.Sleep(time.Minute + time.Millisecond)
			r.answer("GetOverview", &v1.GetOverviewResponse{Pauses: []*v1.Pause{{Reason: "a\r\n\r\nevent: content\ndata: b"}}}, nil)
			time.Sleep(time.Minute)
		})
		equal(t, "contents sent", strings.Count("\n"+events, "\nevent: content\n"), 2)
		equal(t, "pings", strings.Count(events, "\nevent: ping\n"), 11)
		equal(t, "how long it lasted", time.Since(began), 2*time.Minute+refreshList)
		equal(t, "overviews read", r.calls("GetOverview"), 61)
	})
}

func TestAnOpenPageAsksTheAgentOnlyAfterAChangeOrAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.follow("/live/clusters/prod", func() {
			time.Sleep(relistQuiet - time.Second)
			equal(t, "listings while nothing happens", r.calls("InspectNodes"), 1)
			time.Sleep(refreshList)
			equal(t, "listings after a minute", r.calls("InspectNodes"), 2)
			r.answer("ListFleetActions", &v1.ListFleetActionsResponse{Actions: []*v1.Action{{Id: "new"}}}, nil)
			time.Sleep(5 * refreshList)
			equal(t, "listings after an action", r.calls("InspectNodes"), 3)
		})
	})
}
