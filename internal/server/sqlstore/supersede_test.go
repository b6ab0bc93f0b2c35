package sqlstore

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func supersede(node string) *sluicev1.CreateActionRequest {
	request := drain(node, "")
	request.Spec.Supersede = true
	return request
}

func TestActionsOfEarlierReleasesCanBeSuperseded(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, _ string) {
		for _, schema := range []string{"schema-1", "schema-2", "schema-3"} {
			s, q := open(t, restore(t, filepath.Join("testdata", schema, filepath.Base(t.Name()))))
			before, err := s.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: "a"}, Node: "running", Limit: 10})
			check(t, err)
			created, err := q.Create(t.Context(), supersede("running"), "tester")
			check(t, err)
			// The saved lease has long run out, but no sweep has ended it, so the node has two running actions.
			leases, err := q.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 10})
			if check(t, err); len(leases) != 1 || leases[0].GetActionId() != created.GetId() || len(before.Records) == 0 {
				t.Fatalf("%s: got %v beside %d earlier actions", schema, leases, len(before.Records))
			}
			report(t, q, leases[0].GetToken(), 1, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "node-uid"})
			started, err := q.Get(t.Context(), before.Records[len(before.Records)-1].Action.GetId())
			if check(t, err); started.GetStatus().GetReason() != sluicev1.Reason_REASON_SUPERSEDED || !started.GetStatus().GetCordoned() {
				t.Errorf("%s: the started action is now {%v}", schema, started)
			}
		}
	})
}

// failingRead is a session whose queries fail.
type failingRead struct{ session }

var errRead = errors.New("the read failed")

func (failingRead) query(context.Context, func(row) error, string, ...any) error { return errRead }

// PostgreSQL answers the COMMIT of a failed transaction with no error, so the other updates would be taken for stored.
func TestALateReadThatFailsFailsTheWholeCommit(t *testing.T) {
	u := &update{abandoned: func() error { return nil }, fn: func(tx queue.Tx) error { return only(tx.Earlier("n1", 1)) }}
	if err := u.apply(t.Context(), failingRead{}, &clusterRow{locked: true}); !errors.Is(err, errRead) {
		t.Errorf("apply = %v", err)
	}
}

func TestSupersedingReadsNoOtherNodesBacklog(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		if strings.HasPrefix(database, "postgres://") {
			database += "&pool_max_conns=1"
		}
		s, q := open(t, database)
		takeOver := func(cluster string) int {
			request := supersede("n0")
			request.Cluster = cluster
			before := reads(t, s)
			check(t, only(q.Create(t.Context(), request, "tester")))
			leases, err := q.Poll(t.Context(), queue.Poll{Cluster: cluster, Limit: 1})
			check(t, err)
			report(t, q, leases[0].GetToken(), 1, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "uid", ProviderId: "machine"})
			return reads(t, s) - before
		}
		const twoOnEachNode = `'n' || ((n - 1) / 2)`
		fillBacklog(t, s.run, "small", 200, twoOnEachNode)
		small := []int{takeOver("small")}
		for range 6 { // PostgreSQL keeps the plans that it makes now, while the table is small.
			small = append(small, takeOver("small"))
		}
		fillBacklog(t, s.run, "large", 4000, twoOnEachNode)
		if large := takeOver("large"); large > 2*slices.Max(small)+10 || large == 0 {
			t.Errorf("it reads %v with 200 actions waiting, and %d with 4000", small, large)
		}
	})
}
