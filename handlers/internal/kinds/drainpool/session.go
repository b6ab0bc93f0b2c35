package drainpool

import (
	"context"
	"sync/atomic"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/wake"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// sharedSession is the pool's session as its nodes use it. Their confirmations take turns, each with the
// pool's latest status. Otherwise one node's older status could replace another's, and be confirmed in its place.
type sharedSession struct {
	action.Session
	round *round
	turn  wake.Semaphore
	// asked numbers the calls of Confirm, and granted is the last of them that a confirmation has covered.
	asked   atomic.Int64
	granted int64
}

// Confirm has the calls that arrive during one confirmation share the next.
func (s *sharedSession) Confirm(ctx context.Context, _ *sluicev1.Status) error {
	own := s.asked.Add(1)
	if err := s.turn.Acquire(ctx); err != nil {
		return err
	}
	defer s.turn.Release()
	if s.granted >= own {
		return nil
	}
	covered := s.asked.Load()
	if err := s.Session.Confirm(ctx, s.round.report()); err != nil {
		return err
	}
	s.granted = covered
	s.round.report() // Confirm may have replaced a later report.
	return nil
}
