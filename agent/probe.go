package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// LastPoll is when the backend last answered a poll. It is zero before the first.
func (a *Agent) LastPoll() time.Time { return a.link.lastPoll() }

// Probe finds out, on a new connection, whether the backend answers this agent. It acks a lease
// that does not exist, which takes no action and names no agent, so a standby may call it too.
func (a *Agent) Probe(ctx context.Context) error {
	conn, err := a.options.Dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	stream, err := sluicev1.NewActionServiceClient(conn).AckActions(ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&sluicev1.AckActionsRequest{
		LeaseToken: "probe-" + rand.Text(), ActionId: "probe", Sequence: 1, Status: &sluicev1.Status{State: sluicev1.State_STATE_RUNNING},
	})
	if err == nil || errors.Is(err, io.EOF) {
		_, err = stream.Recv()
	}
	return err
}
