package gate

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/wake"
)

const (
	// countsFreshFor is how long counts that have been read are used to judge requests. An action that
	// starts reads them again, and writes them under their resourceVersion.
	countsFreshFor = 5 * time.Second
	// countsRetry is how soon they are read again after a failure. A spot notice may be waiting.
	countsRetry = time.Second
	// countsTimeout is how long an outage may hold up a judgement, or the end of an action.
	countsTimeout = 5 * time.Second
)

// countStore keeps the hourly counts in a ConfigMap.
type countStore struct {
	name types.NamespacedName
	// turn guards the rest, and is held during requests so that this agent's own writes do not collide.
	turn   wake.Semaphore
	counts record.Counts
	err    error
	readAt time.Time
}

func (s *countStore) read(ctx context.Context, api *kube.Client) (record.Counts, error) {
	if err := s.turn.Acquire(ctx); err != nil {
		return record.Counts{}, err
	}
	defer s.turn.Release()
	if age := time.Since(s.readAt); age >= countsFreshFor || s.err != nil && age >= countsRetry {
		text, err := api.WithoutRetries().WithRetryTimeout(countsTimeout).ConfigValue(ctx, s.name, record.CountsKey)
		if ctx.Err() != nil {
			return record.Counts{}, context.Cause(ctx)
		}
		if err == nil {
			s.counts, err = record.ParseCounts(text)
		}
		s.err, s.readAt = s.wrap(err), time.Now()
	}
	return s.counts.At(time.Now()), s.err
}

// edit may call change more than once, each time with the counts as they are stored.
func (s *countStore) edit(ctx context.Context, api *kube.Client, change func(record.Counts)) error {
	if err := s.turn.Acquire(ctx); err != nil {
		return err
	}
	defer s.turn.Release()
	var counts record.Counts
	err := api.WithRetryTimeout(countsTimeout).EditConfigValue(ctx, s.name, record.CountsKey, func(text string) (string, error) {
		stored, err := record.ParseCounts(text)
		if err != nil {
			return "", err
		}
		counts = stored.At(time.Now())
		change(counts)
		return counts.Text()
	})
	s.readAt = time.Time{}
	if err == nil {
		s.counts, s.err, s.readAt = counts, nil, time.Now()
	}
	return s.wrap(err)
}

func (s *countStore) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ConfigMap %s: %w", s.name, err)
}
