package agent

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const policyStateEvery = time.Second

func (a *Agent) policyState() *sluicev1.PolicyState {
	if a.options.PolicyState == nil {
		return nil
	}
	return a.options.PolicyState()
}

// announcePolicyState sends a change in a poll of its own, which does not wait. Cutting the open poll short could
// lose a lease that is on its way, and that action would stand still until the lease had lapsed.
func (a *Agent) announcePolicyState(ctx context.Context, accept acceptFunc) {
	for told := a.policyState(); clock.Sleep(ctx, policyStateEvery) == nil; {
		// A backend without read-only polls would answer with an action for which there may be no slot. It learns
		// the state from the next ordinary poll instead, and so does a backend that cannot be reached now.
		if state := a.policyState(); !proto.Equal(state, told) && a.readOnlyPolls.Load() && a.link.fault() == nil {
			if _, err := a.pollOnce(ctx, pollRequest{lane: readOnly, count: 1}, true, accept); err == nil {
				told = state
			}
		}
	}
}
