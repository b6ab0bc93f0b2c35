package server

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAnAgentWithFullSlotsTakesANodeOverAndTheMetricsCountIt(t *testing.T) {
	r := start(t, "", Options{})
	ctx := r.with(agent, "a")
	r.create("a", "n1")
	r.create("a", "n1")
	request := drain("a", "n1")
	request.Spec.Supersede = true
	check(t, errorOf(r.CreateAction(r.root(), request)))

	poll := &sluicev1.PollActionsRequest{ClusterUid: "uid", MaxActions: 10, Wait: durationpb.New(0), ReadOnly: true}
	response, err := r.PollActions(ctx, poll)
	check(t, err)
	equal(t, "leases without also_superseding", len(response.GetLeases()), 0)
	poll.AlsoSuperseding = true
	response, err = r.PollActions(ctx, poll)
	check(t, err)
	equal(t, "leases with it", len(response.GetLeases()), 1)

	r.ack(ctx, response.GetLeases()[0], &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "node-uid"})
	equal(t, "superseded drains", testutil.ToFloat64(r.server.metrics.finished.WithLabelValues("drain", "canceled", "superseded")), 2)
}
