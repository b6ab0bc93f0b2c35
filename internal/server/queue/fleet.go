package queue

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	cancelsPerRead = 1000
	// clustersAtOnce is enough to fill the commits that clusters share.
	clustersAtOnce = 64
)

var unfinished = []sluicev1.State{sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING}

// Canceled counts what CancelAll has done.
type Canceled struct {
	// Ended had not started. Stopping have yet to restore their nodes.
	Ended, Stopping int32
}

// CancelAll cancels the actions in a scope that are unfinished now. It takes the newest
// first, so that ending one action does not let the next one on its node start.
func (q *Queue) CancelAll(ctx context.Context, scope Scope, by string) (Canceled, error) {
	var (
		mu    sync.Mutex
		total Canceled
	)
	err := q.eachPage(ctx, Filter{Scope: scope, States: unfinished, Limit: cancelsPerRead}, func(records []*Record) error {
		byCluster := map[string][]string{}
		for _, r := range records {
			byCluster[r.Action.GetCluster()] = append(byCluster[r.Action.GetCluster()], r.Action.GetId())
		}
		var group errgroup.Group
		group.SetLimit(clustersAtOnce)
		for cluster, ids := range byCluster {
			group.Go(func() error {
				count, err := q.cancelInCluster(ctx, cluster, ids, by)
				mu.Lock()
				defer mu.Unlock()
				total.Ended, total.Stopping = total.Ended+count.Ended, total.Stopping+count.Stopping
				return err
			})
		}
		return group.Wait()
	})
	return total, err
}

func (q *Queue) cancelInCluster(ctx context.Context, cluster string, ids []string, by string) (count Canceled, _ error) {
	for chunk := range slices.Chunk(ids, dueAtOnce) {
		records, err := q.cancel(ctx, cluster, chunk, by)
		if err != nil && !Refused(err, NotFound) {
			return count, err
		}
		for _, r := range records {
			switch {
			case !spec.Final(r.state()):
				count.Stopping++
			case r.state() == sluicev1.State_STATE_CANCELED && !r.started():
				count.Ended++
			}
		}
	}
	return count, nil
}

// eachPage reads all that matches, newest first.
func (q *Queue) eachPage(ctx context.Context, filter Filter, visit func([]*Record) error) error {
	for {
		page, err := q.store.List(ctx, filter)
		if err != nil {
			return err
		}
		if err := visit(page.Records); err != nil || !page.More {
			return err
		}
		filter.Before = filter.PlaceOf(page.Records[len(page.Records)-1])
	}
}
