package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (r *rig) selector(text string) []labels.Requirement {
	r.t.Helper()
	requirements, err := spec.ParseSelector("selector", text)
	check(r.t, err)
	return requirements
}

func (r *rig) listAll(filter queue.Filter) (ids []string) {
	r.t.Helper()
	for {
		page, err := r.List(r.t.Context(), filter)
		check(r.t, err)
		for _, record := range page.Records {
			ids, filter.Before = append(ids, record.Action.GetId()), filter.PlaceOf(record)
		}
		if !page.More {
			return ids
		}
	}
}

// Each filter is answered by one of several queries. All have to agree with Kubernetes' own selectors.
func TestListsOfTheFleetAgreeWithAPlainSearch(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		sets := []map[string]string{nil, {"k": "v"}, {"k": "V"}, {"k": "v_1", "x/k": "v"}, {"k": "va1"}, {"k": ""}, {"kk": "v", "x/k": "w"}}
		selectors := []string{"", "", "", "k=v", "k=v_1", "k!=v", "k", "!k", "k=", "k in (v,V)", "k notin (v,),x/k", "x/k=v,k"}
		clusters := map[string]map[string]string{"a": nil, "b": nil}
		for i, set := range sets {
			clusters[fmt.Sprint("c", i)] = set
			_, err := r.store.CreateCluster(t.Context(), fmt.Sprint("c", i), set)
			check(t, err)
		}
		// These hidden ones are so many that lists which include their cluster go by another index.
		var askers errgroup.Group
		askers.SetLimit(64)
		for i := range 2000 {
			askers.Go(func() error {
				return r.store.Update(t.Context(), "c1", queue.Selection{}, func(tx queue.Tx) error {
					now := timestamppb.New(tx.Now())
					tx.Insert(&queue.Record{Query: true, Action: &sluicev1.Action{
						Id: fmt.Sprint("hidden", i), Spec: drain(fmt.Sprint("hidden", i)), Status: status(pending), CreateTime: now, ExpireTime: now,
					}})
					return nil
				})
			})
		}
		check(t, askers.Wait())
		var newestFirst []*sluicev1.Action
		for i := range 120 {
			action, err := r.Create(t.Context(), &sluicev1.CreateActionRequest{
				Cluster: fmt.Sprint("c", random.IntN(len(sets))), Spec: drain(fmt.Sprint("n", i)), Labels: pick(random, sets...),
			}, "tester")
			if check(t, err); random.IntN(2) == 0 {
				action, err = r.Cancel(t.Context(), action.GetCluster(), action.GetId(), "tester")
				check(t, err)
			}
			newestFirst = slices.Insert(newestFirst, 0, action)
		}
		for range 150 {
			own, ofCluster := pick(random, selectors...), pick(random, selectors...)
			filter := queue.Filter{
				Scope:  queue.Scope{Within: pick(random, nil, nil, []string{"c1", "c3"}, []string{"c2", "gone"}), Labels: r.selector(own), ClusterLabels: r.selector(ofCluster)},
				States: pick(random, nil, nil, []sluicev1.State{pending}, []sluicev1.State{canceled, running}), Limit: pick(random, 7, 100),
			}
			if filter.IDPrefix = pick(random, newestFirst...).GetId()[:pick(random, 0, 0, 0, 1, 3)]; filter.Within == nil {
				filter.Cluster = pick(random, "", "", "", "c3")
			}
			var want []string
			for _, a := range newestFirst {
				if labels.NewSelector().Add(filter.Labels...).Matches(labels.Set(a.GetLabels())) &&
					labels.NewSelector().Add(filter.ClusterLabels...).Matches(labels.Set(clusters[a.GetCluster()])) &&
					(filter.Within == nil || slices.Contains(filter.Within, a.GetCluster())) && strings.HasPrefix(a.GetCluster(), filter.Cluster) &&
					(filter.States == nil || slices.Contains(filter.States, a.GetStatus().GetState())) && strings.HasPrefix(a.GetId(), filter.IDPrefix) {
					want = append(want, a.GetId())
				}
			}
			equal(t, fmt.Sprintf("%+v", filter), fmt.Sprint(r.listAll(filter)), fmt.Sprint(want))
		}
	})
}

func TestCancelAllStopsWhatMatchesAndNothingElse(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		batch := map[string]string{"batch": "7"}
		started := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n0"), Labels: batch})
		h := r.start(started)
		for i := range 200 {
			r.createFrom(&sluicev1.CreateActionRequest{Cluster: []string{"a", "b"}[i%2], Spec: drain("n1"), Labels: batch})
		}
		other := r.create("n2")

		count, err := r.CancelAll(t.Context(), queue.Scope{Within: []string{"a"}, Labels: r.selector("batch=7")}, "dana")
		check(t, err)
		equal(t, "in a", count, queue.Canceled{Ended: 100, Stopping: 1})
		h.ack(starting(), cancel)
		r.lease(other)

		count, err = r.CancelAll(t.Context(), queue.Scope{}, "dana")
		check(t, err)
		equal(t, "everywhere", count, queue.Canceled{Ended: 101, Stopping: 1})
	})
}

var errEnough = errors.New("enough")

// caughtUp returns what a watch sends before its first bookmark, and that bookmark.
func (r *rig) caughtUp(scope queue.Scope, from queue.Bookmark) (ids []string, at queue.Bookmark, _ error) {
	err := r.WatchFleet(r.t.Context(), scope, from, func(action *sluicev1.Action, next queue.Bookmark) error {
		if at = next; action == nil {
			return errEnough
		}
		ids = append(ids, action.GetId())
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return ids, at, err
}

func TestAWatchOfTheFleetStartsWithWhatIsUnfinishedAndKeepsToItsScope(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.cancel(r.create("n0"))
		unfinished := r.create("n1")
		mine := queue.Scope{Within: []string{"a"}, Labels: r.selector("!hidden")}
		ids, at, err := r.caughtUp(mine, queue.Bookmark{})
		check(t, err)
		equal(t, "at the start", fmt.Sprint(ids), fmt.Sprint([]string{unfinished}))

		r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", Spec: drain("n2")})
		r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n2"), Labels: map[string]string{"hidden": ""}})
		later := r.create("n3")
		ids, at, err = r.caughtUp(mine, at)
		check(t, err)
		equal(t, "after the bookmark", fmt.Sprint(ids), fmt.Sprint([]string{later}))

		// Its revisions start again from 1.
		check(t, r.store.DeleteCluster(t.Context(), "a", true))
		_, err = r.store.CreateCluster(t.Context(), "a", nil)
		check(t, err)
		reborn := r.create("n4")
		ids, _, err = r.caughtUp(mine, at)
		check(t, err)
		equal(t, "in a new cluster of the same name", fmt.Sprint(ids), fmt.Sprint([]string{reborn}))
	})
}

func TestAWatchOfTheFleetRefusesToPassOverPrunedHistory(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		_, before, err := r.caughtUp(queue.Scope{}, queue.Bookmark{})
		check(t, err)
		r.cancel(r.create("n1"))
		_, after, err := r.caughtUp(queue.Scope{}, before)
		check(t, err)
		for _, c := range []struct {
			prune   func(context.Context, time.Time) (int, error)
			spoiled queue.Scope
		}{{r.store.Prune, queue.Scope{Cluster: "a"}}, {r.store.PruneJournal, queue.Scope{Cluster: "b"}}} {
			_, _, err = r.caughtUp(queue.Scope{Cluster: "b"}, before)
			check(t, err)
			pruned, err := c.prune(t.Context(), time.Now().Add(time.Hour))
			check(t, err)
			equal(t, "pruned", pruned, 1)
			_, _, err = r.caughtUp(c.spoiled, before)
			refused(t, err, queue.OutOfRange)
			_, _, err = r.caughtUp(queue.Scope{}, after)
			check(t, err)
		}
		_, _, err = r.caughtUp(queue.Scope{}, queue.Bookmark{Entry: after.Entry + 1})
		refused(t, err, queue.OutOfRange)
	})
}

// The watcher hangs up every few snapshots, and resumes on the next replica, while both write to many clusters.
func TestAWatchOfTheFleetMissesNoResult(t *testing.T) {
	const clusters, each = 12, 25
	postgres.OnBoth(t, func(t *testing.T, database string) {
		replicas := []*rig{newRig(t, database, 10_000)}
		if strings.HasPrefix(database, "postgres") {
			replicas = append(replicas, newRig(t, database, 10_000))
		}
		for _, r := range replicas {
			r.background(r.Run)
		}
		_, at, err := replicas[0].caughtUp(queue.Scope{}, queue.Bookmark{})
		check(t, err)

		var writers sync.WaitGroup
		defer writers.Wait()
		for c := range clusters {
			writers.Go(func() {
				cluster := fmt.Sprint("c", c)
				_, err := replicas[0].store.CreateCluster(t.Context(), cluster, nil)
				for i := 0; i < each && err == nil; i++ {
					var action *sluicev1.Action
					if action, err = replicas[i%len(replicas)].Create(t.Context(), &sluicev1.CreateActionRequest{Cluster: cluster, Spec: drain("n")}, "tester"); err == nil {
						_, err = replicas[c%len(replicas)].Cancel(t.Context(), cluster, action.GetId(), "tester")
					}
				}
				if err != nil {
					t.Error(err)
				}
			})
		}

		ctx, stop := context.WithTimeout(t.Context(), waitTimeout)
		defer stop()
		results := map[string]int{}
		for turn := 0; len(results) < clusters*each; turn++ {
			seen := 0
			err := replicas[turn%len(replicas)].WatchFleet(ctx, queue.Scope{}, at, func(action *sluicev1.Action, next queue.Bookmark) error {
				if at, seen = next, seen+1; action.GetStatus().GetState() == canceled {
					results[action.GetId()]++
					equal(t, "times that a result was sent", results[action.GetId()], 1)
				}
				if seen > turn%20 || len(results) == clusters*each {
					return errEnough
				}
				return nil
			})
			if !errors.Is(err, errEnough) {
				t.Fatalf("after %d results: %v", len(results), err)
			}
		}
	})
}
