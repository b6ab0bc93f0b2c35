package chaos_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// A ledger is the operator's side of the story: what the server accepted, and how each action ended.
type ledger struct {
	client sluicev1.OperatorServiceClient

	mu       sync.Mutex
	accepted map[string]bool
	final    map[string]*sluicev1.Action // as first seen
	safe     int
}

func newLedger(operator *harness.Operator) *ledger {
	return &ledger{client: operator.Client, accepted: map[string]bool{}, final: map[string]*sluicev1.Action{}}
}

func (l *ledger) create(t *testing.T, action *sluicev1.ActionSpec) string {
	t.Helper()
	request := &sluicev1.CreateActionRequest{Cluster: harness.DefaultCluster, Spec: action, RequestId: rand.Text()}
	id := persist(t, func(ctx context.Context) (*sluicev1.CreateActionResponse, error) {
		return l.client.CreateAction(ctx, request)
	}).GetAction().GetId()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted[id] = true
	return id
}

func (l *ledger) cancel(t *testing.T, id string) {
	t.Helper()
	persist(t, func(ctx context.Context) (*sluicev1.CancelActionResponse, error) {
		return l.client.CancelAction(ctx, &sluicev1.CancelActionRequest{Id: id})
	})
}

// await relies on the watch alone, which must never skip a final snapshot.
func (l *ledger) await(t *testing.T, id string) (action *sluicev1.Action) {
	t.Helper()
	harness.Eventually(t, "action "+id+" ends", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		action = l.final[id]
		return action != nil
	})
	return action
}

func (l *ledger) progress() (accepted, safe int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.accepted), l.safe
}

func (l *ledger) results() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.final)
}

// begin returns the revision to follow from. It takes an action, because a watch
// from revision zero leaves out whatever has ended before it opens.
func (l *ledger) begin(t *testing.T) int64 {
	t.Helper()
	id := l.create(t, harness.Uncordon("no-such-node", &sluicev1.UncordonNode{}))
	response, err := l.client.GetAction(t.Context(), &sluicev1.GetActionRequest{Id: id})
	harness.Check(t, err)
	l.note(t, response.GetAction())
	return response.GetAction().GetRevision()
}

// follow watches the cluster's actions across the server's deaths.
func (l *ledger) follow(ctx context.Context, t *testing.T, revision int64) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		stream, err := l.client.WatchActions(ctx, &sluicev1.WatchActionsRequest{
			Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: harness.DefaultCluster}, AfterRevision: revision,
		})
		for err == nil {
			var response *sluicev1.WatchActionsResponse
			if response, err = stream.Recv(); err == nil {
				revision = response.GetAction().GetRevision()
				l.note(t, response.GetAction())
			}
		}
	}
}

func (l *ledger) note(t *testing.T, action *sluicev1.Action) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch earlier := l.final[action.GetId()]; {
	case earlier != nil && !proto.Equal(earlier, action):
		t.Errorf("ONE RESULT: {%v} changed into {%v}", earlier, action)
	case earlier == nil && spec.Final(action.GetStatus().GetState()):
		l.final[action.GetId()] = action
		l.safe += len(safeNodes(action))
	}
}

// checkOneResultEach returns every stored action. Each must be one that was accepted, and have
// ended as the watch said and as its agent, which logs what was answered RECORDED, was told.
func (l *ledger) checkOneResultEach(t *testing.T, agents []*harness.Agent) []*sluicev1.Action {
	t.Helper()
	var actions []*sluicev1.Action
	for request, more := (&sluicev1.ListActionsRequest{Cluster: harness.DefaultCluster}), true; more; {
		page := persist(t, func(ctx context.Context) (*sluicev1.ListActionsResponse, error) {
			return l.client.ListActions(ctx, request)
		})
		actions = append(actions, page.GetActions()...)
		request.PageToken, more = page.GetNextPageToken(), page.GetNextPageToken() != ""
	}
	if len(actions) != len(l.accepted) {
		t.Errorf("ONE RESULT: %d actions were accepted and %d are stored", len(l.accepted), len(actions))
	}
	told := recordedStates(agents)
	if len(told) == 0 {
		t.Error("no result was found in the agents' logs")
	}
	for _, action := range actions {
		id, state := action.GetId(), label(action.GetStatus().GetState())
		if !l.accepted[id] || !proto.Equal(action.GetStatus(), l.final[id].GetStatus()) {
			t.Errorf("ONE RESULT: {%v} is stored; accepted: %t; its watch ended in {%v}", action, l.accepted[id], l.final[id])
		}
		if len(told[id]) > 1 || len(told[id]) == 1 && told[id][0] != state {
			t.Errorf("ONE RESULT: action %s is stored as %s, but agents were told that %q was recorded", id, state, told[id])
		}
	}
	return actions
}

func recordedStates(agents []*harness.Agent) map[string][]string {
	states := map[string][]string{}
	for _, agent := range agents {
		for line := range strings.Lines(agent.Log()) {
			var entry struct{ Msg, Action, State string }
			if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "Finished an action" {
				states[entry.Action] = append(states[entry.Action], entry.State)
			}
		}
	}
	return states
}

func label(state sluicev1.State) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "STATE_"))
}
