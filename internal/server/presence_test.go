package server

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func (r *rig) pollWith(ctx context.Context, state *sluicev1.PolicyState) error {
	return errorOf(r.PollActions(ctx, &sluicev1.PollActionsRequest{ClusterUid: "uid", Wait: durationpb.New(0), PolicyState: state}))
}

func (r *rig) listed() *sluicev1.Cluster {
	r.t.Helper()
	response, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{})
	check(r.t, err)
	return response.GetClusters()[0]
}

func (r *rig) showsPolicy(want *sluicev1.PolicyState) {
	r.t.Helper()
	if got := r.listed().GetPolicyState(); !proto.Equal(got, want) {
		r.t.Fatalf("the policy's state is {%v} (known: %t), want {%v}", got, got != nil, want)
	}
}

// ageNotes makes the replica's last notes of the cluster "a" old enough to be stored again.
func (r *rig) ageNotes() {
	p := r.server.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noted["a"] = note{poll: p.noted["a"].poll}
}

func TestAClusterShowsThePolicyStateOfItsLastPoll(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		ctx := r.with(agent, "a")
		closed := &sluicev1.PolicyState{Closure: &sluicev1.Closure{Rule: "windows", OpenTime: timestamppb.New(time.Unix(2e9, 0))}}
		for _, state := range []*sluicev1.PolicyState{{Paused: true}, closed, {}, nil, {}, closed, nil} {
			check(t, r.pollWith(ctx, state))
			r.showsPolicy(state)
			stored := r.listed().GetLastSeenTime()
			check(t, r.pollWith(ctx, state))
			equal(t, "an unchanged poll wrote nothing", proto.Equal(r.listed().GetLastSeenTime(), stored), true)
		}

		newer := proto.CloneOf(closed)
		newer.GetClosure().ProtoReflect().SetUnknown([]byte{0xa0, 0x06, 0x01})
		check(t, r.pollWith(ctx, newer))
		for field, closure := range map[string]*sluicev1.Closure{
			"rule: is 513 bytes":  {Rule: strings.Repeat("x", 513)},
			"rule: must be UTF-8": {Rule: "\x1b[2J"},
			"open_time: must be":  {OpenTime: &timestamppb.Timestamp{Seconds: 1 << 60}},
		} {
			fails(t, r.pollWith(ctx, &sluicev1.PolicyState{Closure: closure}), codes.InvalidArgument, "policy_state.closure."+field)
		}
		r.showsPolicy(closed)
	})
}

func TestAcksNeitherRestoreNorProlongAnOldPolicyState(t *testing.T) {
	database := postgres.Database(t)
	first, second := start(t, database, Options{}), start(t, database, Options{})
	ctx, open, paused := first.with(agent, "a"), &sluicev1.PolicyState{}, &sluicev1.PolicyState{Paused: true}
	check(t, first.pollWith(ctx, open))
	first.showsPolicy(open)
	check(t, second.pollWith(ctx, paused))
	second.showsPolicy(paused)

	first.ageNotes()
	first.server.presence.seeAck("a")
	first.showsPolicy(paused)
	check(t, first.pollWith(ctx, open))
	first.showsPolicy(open)
	second.showsPolicy(open)
}
