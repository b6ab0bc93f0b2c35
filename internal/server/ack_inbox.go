package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// acksPerCommit keeps one agent's commits short, since other clusters may wait for them.
	acksPerCommit = 64
	// overdueAcksPerCommit takes its place once acks have waited for a tenth of a lease. On a
	// database with slow commits, the last of many leases would otherwise run out before its turn.
	overdueAcksPerCommit = 2_000
	// minAckBytes is what the smallest ack counts as, which bounds their number.
	minAckBytes = 512
)

// ackInbox holds the acks of one stream that wait for the next commit, bounded in number and in bytes.
type ackInbox struct {
	overdueAfter time.Duration
	freeBytes    *semaphore.Weighted
	changed      chan struct{}

	mu   sync.Mutex
	acks []waitingAck
	// err is why no more will come.
	err error
}

type waitingAck struct {
	request *sluicev1.AckActionsRequest
	bytes   int64
	arrived time.Time
}

func newAckInbox(lease time.Duration) *ackInbox {
	return &ackInbox{overdueAfter: lease / 10, freeBytes: semaphore.NewWeighted(maxMessageBytes), changed: make(chan struct{}, 1)}
}

func (in *ackInbox) fill(ctx context.Context, stream sluicev1.ActionService_AckActionsServer) {
	for err := error(nil); err == nil; {
		var ack waitingAck
		if ack.request, err = stream.Recv(); err == nil {
			ack.arrived, ack.bytes = time.Now(), int64(min(max(proto.Size(ack.request), minAckBytes), maxMessageBytes))
			err = in.freeBytes.Acquire(ctx, ack.bytes)
		}
		in.mu.Lock()
		if in.err = err; err == nil {
			in.acks = append(in.acks, ack)
		}
		in.mu.Unlock()
		select {
		case in.changed <- struct{}{}:
		default:
		}
	}
}

// take waits for an ack, and returns it with those behind it.
func (in *ackInbox) take(ctx context.Context) ([]*sluicev1.AckActionsRequest, error) {
	for {
		if acks, err := in.takeWaiting(); len(acks) > 0 || err != nil {
			return acks, err
		}
		select {
		case <-in.changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (in *ackInbox) takeWaiting() ([]*sluicev1.AckActionsRequest, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.acks) == 0 {
		return nil, in.err
	}
	limit := acksPerCommit
	if time.Since(in.acks[0].arrived) > in.overdueAfter {
		limit = overdueAcksPerCommit
	}
	requests := make([]*sluicev1.AckActionsRequest, min(limit, len(in.acks)))
	for i := range requests {
		requests[i] = in.acks[i].request
		in.freeBytes.Release(in.acks[i].bytes)
	}
	in.acks = slices.Delete(in.acks, 0, len(requests))
	return requests, nil
}
