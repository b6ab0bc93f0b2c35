package agent

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// probeWait is the wait of the first poll and of each after a failure. A long
	// poll says nothing about the link until it ends; this one is answered at once.
	probeWait = time.Millisecond
	// minPollInterval is the least time from one empty poll to the next, so that a backend
	// which never waits is not hammered.
	minPollInterval = 500 * time.Millisecond
	// A poll may overrun its wait by as much again, within these bounds, before the
	// link counts as dead.
	minPollGrace, maxPollGrace = 2 * time.Second, 10 * time.Second
)

type acceptFunc func(lease *sluicev1.Lease, lane lane, received time.Time) bool

// A pollRequest is what one poll asks for.
type pollRequest struct {
	lane            lane
	count           int
	alsoSuperseding bool
}

// poll asks for work until ctx ends. No error stops it: proxies report a cut in
// many ways, and even a refused token may be replaced in a moment.
func (a *Agent) poll(ctx context.Context, accept acceptFunc) {
	defer func() { _ = a.link.setFault(errNotPolling) }()
	retry := transport.NewBackoff()
	for probing := true; ; {
		free, err := a.leases.awaitFreeSlots(ctx)
		if err != nil {
			return
		}
		began := time.Now()
		accepted, err := a.pollOnce(ctx, pollRequest{lane: ordinary, count: free}, probing, accept)
		if ctx.Err() != nil {
			return
		}
		lasted := time.Since(began)
		var pause time.Duration
		switch {
		case err == nil:
			if a.link.setFault(nil) != nil {
				a.log.Info("Connected to the backend")
			}
			// A probe that works proves nothing about a long poll, which may be refused every time.
			if accepted || !probing {
				retry.Reset()
			}
			if !accepted && !probing {
				pause = minPollInterval - lasted
			}
		case !probing && lasted > minPollInterval && status.Code(err) != codes.DeadlineExceeded:
			// Proxies routinely cut idle calls. The next probe shows whether the link is really down.
			a.log.WithError(err).Debug("The poll was cut")
			retry.Reset()
			pause = retry.NextBackOff()
		default:
			_ = a.link.setFault(err)
			a.log.WithError(err).Warn("Cannot poll the backend; retrying")
			pause = retry.NextBackOff()
		}
		probing = err != nil
		_ = clock.Sleep(ctx, pause)
	}
}

// pollOverflow asks for actions that change nothing or that supersede while the ordinary slots are full, so that a
// backlog keeps nobody from seeing the cluster, or from meeting a deadline. An idle agent has only one poll open.
func (a *Agent) pollOverflow(ctx context.Context, accept acceptFunc) {
	retry := transport.NewBackoff()
	for {
		wanted, err := a.leases.awaitOverflow(ctx)
		if err != nil {
			return
		}
		if !a.readOnlyPolls.Load() {
			continue
		}
		began := time.Now()
		switch accepted, err := a.pollOnce(ctx, wanted, false, accept); {
		case err != nil && time.Since(began) < minPollInterval:
			a.log.WithError(err).Debug("Cannot poll beyond the full slots; retrying")
			_ = clock.Sleep(ctx, retry.NextBackOff())
		case !accepted:
			retry.Reset()
			_ = clock.Sleep(ctx, minPollInterval-time.Since(began))
		}
		a.leases.wakeOverflowPoll()
	}
}

// pollOnce reports whether it brought a lease that was accepted.
func (a *Agent) pollOnce(ctx context.Context, wanted pollRequest, probing bool, accept acceptFunc) (bool, error) {
	wait := a.options.PollWait
	grace := min(max(wait, minPollGrace), maxPollGrace)
	if probing {
		wait = probeWait
	}
	defer a.watchdog.expect("the poll loop", wait+grace)()
	ctx, cancel := context.WithTimeout(ctx, wait+grace)
	defer cancel()

	conn, err := a.link.connection()
	if err != nil {
		return false, err
	}
	response, err := sluicev1.NewActionServiceClient(conn).PollActions(ctx, &sluicev1.PollActionsRequest{
		Cluster:         a.options.Cluster,
		ClusterUid:      a.options.ClusterUID,
		AgentId:         a.options.ID,
		AgentVersion:    a.options.Version,
		MaxActions:      int32(wanted.count),
		Wait:            durationpb.New(wait),
		ReadOnly:        wanted.lane == readOnly,
		AlsoSuperseding: wanted.alsoSuperseding,
		PolicyState:     a.policyState(),
	}, grpc.MaxCallRecvMsgSize(transport.MaxResponseBytes))
	if status.Code(err) == codes.DeadlineExceeded {
		a.link.drop(conn)
	} else if err != nil {
		a.link.dropIfFailed(conn)
	}
	if err == nil {
		a.readOnlyPolls.Store(response.GetSupportsReadOnly())
	}
	accepted, received := false, time.Now()
	for _, lease := range response.GetLeases() {
		accepted = accept(lease, wanted.lane, received) || accepted
	}
	return accepted, err
}
