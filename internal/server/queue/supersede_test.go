package queue_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

const supersededReason = sluicev1.Reason_REASON_SUPERSEDED

func (r *rig) submit(s *sluicev1.ActionSpec) string {
	r.t.Helper()
	return r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: s})
}

func (r *rig) supersede(node string) string {
	r.t.Helper()
	s := drain(node)
	s.Supersede = true
	return r.submit(s)
}

func (r *rig) isSupersededBy(id, successor string) *sluicev1.Status {
	r.t.Helper()
	got := r.is(id, canceled)
	equal(r.t, "reason", got.GetReason(), supersededReason)
	equal(r.t, "successor named in "+got.GetMessage(), strings.Contains(got.GetMessage(), successor), true)
	return got
}

func TestAnActionThatSupersedesEndsTheEarlierOnesAsItStarts(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		first := r.create("n1")
		old := r.start(first)
		progress := starting()
		progress.Counts, progress.Pods = &sluicev1.PodCounts{Evicted: 3}, []*sluicev1.PodReport{{Name: "web"}}
		old.ack(progress, proceed)
		r.cancel(first)
		second, elsewhere := r.create("n1"), r.create("n2")
		urgent, later := r.supersede("n1"), r.create("n1")
		equal(t, "message", r.is(urgent, pending).GetMessage(), "")
		watch := r.watchAction(second)
		receive(t, watch.snapshots)

		h := r.lease(urgent)
		r.lease(elsewhere)
		h.ack(noRoom(), proceed)
		r.is(first, running)
		r.is(second, pending)

		h.ack(starting(), proceed)
		kept := r.isSupersededBy(first, urgent)
		equal(t, "progress kept", kept.GetCordoned() && kept.GetCounts().GetEvicted() == 3 && len(kept.GetPods()) == 1, true)
		r.isSupersededBy(second, urgent)
		equal(t, "watched reason", receive(t, watch.snapshots).GetStatus().GetReason(), supersededReason)
		r.is(elsewhere, running)

		old.ack(starting(), lost)
		old.ack(&sluicev1.Status{State: succeeded, SafeToPowerOff: true}, lost)
		old.ack(&sluicev1.Status{State: canceled, Reason: supersededReason}, recorded)
		equal(t, "safe", r.isSupersededBy(first, urgent).GetSafeToPowerOff(), false)

		r.poll()
		h.ack(status(succeeded), recorded)
		r.lease(later)
	})
}

func TestASupersededActionThatHadNotStartedIsNeverToldToCancel(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		old := r.lease(r.create("n1"))
		old.ack(noRoom(), proceed)
		r.start(r.supersede("n1"))
		old.ack(noRoom(), lost)
		old.ack(starting(), lost)
	})
}

func TestAnAgentMayReportAnActionAsSupersededByItself(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		r.start(id).ack(&sluicev1.Status{State: canceled, Reason: supersededReason, SafeToPowerOff: true}, recorded)
		got := r.is(id, canceled)
		equal(t, "reason", got.GetReason(), supersededReason)
		equal(t, "safe", got.GetSafeToPowerOff(), false)
	})
}

func TestAnActionThatNeverStartsSupersedesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for name, end := range map[string]func(*held){
			"refused":  func(h *held) { h.ack(&sluicev1.Status{State: failed, NodeUid: "uid"}, recorded) },
			"canceled": func(h *held) { r.cancel(h.GetActionId()); h.ack(starting(), cancel) },
			"expired":  func(h *held) { r.jump(2 * time.Minute); h.ack(starting(), lost) },
		} {
			old, second := r.start(r.create(name)), r.create(name)
			s := drain(name)
			s.GetDrainNode().Deadline = durationpb.New(30 * time.Second)
			urgent, later := r.submit(s), r.create(name)
			end(r.lease(urgent))
			equal(t, name+" has ended", spec.Final(r.get(urgent).GetStatus().GetState()), true)
			r.poll()
			old.ack(starting(), proceed)
			old.ack(status(succeeded), recorded)
			r.lease(second).ack(status(succeeded), recorded)
			r.lease(later).ack(status(succeeded), recorded)
		}
	})
}

func TestWhichEarlierActionsAreOnTheSameNode(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for i, byProviderID := range []bool{false, true} {
			node, machine := fmt.Sprint("n", i), fmt.Sprint("cloud://", i)
			with := func(name, uid, providerID string) *sluicev1.ActionSpec {
				s := drain(name)
				s.NodeUid, s.ProviderId = uid, providerID
				return s
			}
			startedOnFormerNode := r.submit(with(node, "", ""))
			former := r.lease(startedOnFormerNode)
			former.ack(&sluicev1.Status{State: running, NodeUid: "former"}, proceed)
			dryRun := drain(node)
			dryRun.DryRun, dryRun.Supersede = true, true
			same := []string{
				r.submit(with(node, "", "")), r.submit(with(node, "uid", machine)), r.submit(with("", "", machine)), r.submit(with("", "uid", machine)),
			}
			others := []string{
				startedOnFormerNode, r.submit(with(node, "former", "")), r.submit(with(node, "", "cloud://other")),
				r.submit(with("", "former", machine)), r.submit(with("", "", machine+"0")), r.submit(dryRun),
				r.submit(&sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainPool{DrainPool: &sluicev1.DrainPool{NodeSelector: "pool=a", MaxUnavailable: "1"}}}),
				r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", Spec: drain(node)}),
			}
			s, found := with(node, "", ""), &sluicev1.Status{State: running, NodeUid: "uid", ProviderId: machine}
			if s.Supersede = true; byProviderID {
				s.NodeName, s.ProviderId, found.NodeName = "", machine, node
			}
			urgent := r.submit(s)
			others = append(others, r.submit(with(node, "", "")), r.submit(with("", "", machine)))
			r.lease(urgent).ack(found, proceed)
			for _, id := range same {
				r.isSupersededBy(id, urgent)
			}
			former.ack(status(skipped), recorded)
			for _, id := range others[1:] {
				action := r.get(id)
				equal(t, fmt.Sprintf("state of {%v}", action.GetSpec()), action.GetStatus().GetState(), pending)
				_, err := r.Cancel(t.Context(), action.GetCluster(), id, "test")
				check(t, err)
			}
		}
	})
}

func TestANodeNameThatAnAgentGarbledEndsNoPoolAndFailsNoCommit(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		pool := r.submit(&sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainPool{DrainPool: &sluicev1.DrainPool{NodeSelector: "pool=a", MaxUnavailable: "1"}}})
		for _, name := range []string{"", "n\x00"} {
			s := drain("")
			s.ProviderId, s.Supersede = "machine", true
			r.lease(r.submit(s)).ack(&sluicev1.Status{State: running, NodeUid: "uid", NodeName: name}, proceed)
		}
		r.is(pool, pending)
	})
}

// Each round has a line of actions, of which some supersede. Their starts come in any order, alone or in one commit.
func TestTheLastActionToSupersedeWinsInAnyOrderOfStarts(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		for round := range 20 {
			node := fmt.Sprint("n", round)
			ids := []string{r.create(node)}
			leases := r.poll(ids[0])
			for range 5 {
				if random.IntN(2) == 0 {
					ids = append(ids, r.create(node))
				}
				ids = append(ids, r.supersede(node))
				leases = append(leases, r.lease(ids[len(ids)-1]))
			}
			winner, later := leases[len(leases)-1], r.create(node)
			var acks []*sluicev1.AckActionsRequest
			for _, i := range random.Perm(len(leases)) {
				acks = append(acks, leases[i].next(starting()))
			}
			for batch := range slices.Chunk(acks, 1+random.IntN(len(acks))) {
				_, err := r.Ack(t.Context(), batch, onlyA)
				check(t, err)
			}
			for _, id := range ids[:len(ids)-1] {
				equal(t, "reason", r.is(id, canceled).GetReason(), supersededReason)
			}
			r.poll()
			winner.ack(starting(), proceed)
			winner.ack(status(succeeded), recorded)
			r.lease(later).ack(status(succeeded), recorded)
		}
		clusters, err := r.store.Clusters(t.Context(), sqlstore.ClusterFilter{Within: []string{"a"}, Limit: 1})
		check(t, err)
		equal(t, "unfinished actions", clusters[0].GetUnfinishedActions(), 0)
	})
}

func TestAnActionThatSupersedesComesFirstAgainAfterALapse(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		backlog, earlier := r.create("n2"), r.create("n1")
		urgent := r.supersede("n1")
		r.start(urgent)
		revision, later := r.get(earlier).GetRevision(), r.create("n1")
		r.pass(leaseTime)
		r.start(urgent)
		r.lease(backlog)
		equal(t, "revision of the superseded action", r.get(earlier).GetRevision(), revision)
		r.is(later, pending)
	})
}

func TestAPollWithFullSlotsGetsWhatSupersedesOnlyIfItAsks(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.start(r.create("n1"))
		r.create("n2")
		result := make(chan []*sluicev1.Lease, 1)
		r.background(func(ctx context.Context) {
			leases, _ := r.Poll(ctx, queue.Poll{Cluster: "a", Limit: 10, Wait: time.Hour, ReadOnly: true, AlsoSuperseding: true})
			result <- leases
		})
		eventually(t, "the poll to wait", func() bool { return r.Subscribers() > 0 })
		urgent := r.supersede("n1")
		leases := receive(t, result)
		equal(t, "it got only that action", len(leases) == 1 && leases[0].GetActionId() == urgent, true)

		r.supersede("n1")
		leases, err := r.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 10, ReadOnly: true})
		check(t, err)
		equal(t, "leases for a poll that did not ask", len(leases), 0)
	})
}

func TestAReplicaThatMissedTheNotificationFindsWhatSupersedes(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.start(r.create("n1"))
		r.supersede("n1")
		clusters, err := r.store.ClustersPending(t.Context())
		check(t, err)
		equal(t, "clusters with work", strings.Join(clusters, " "), "a")
	})
}

func TestOnlyItsOwnLapsesHoldBackAnActionThatSupersedes(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		suspect := r.create("n1")
		for range 3 {
			r.start(suspect)
			r.pass(leaseTime)
		}
		alone := r.start(suspect)
		r.create("n2")
		urgent := r.supersede("n3")
		for range queue.SuspectLapses {
			r.start(urgent)
			r.jump(leaseTime / 2)
			alone.ack(starting(), proceed)
			r.pass(leaseTime / 2)
			alone.ack(starting(), proceed)
		}
		r.poll()
		alone.ack(status(succeeded), recorded)
		leases, err := r.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 10, ReadOnly: true, AlsoSuperseding: true})
		check(t, err)
		equal(t, "it has its turn as a suspect", len(leases) == 1 && leases[0].GetActionId() == urgent, true)
	})
}

func TestALeasesAgeIncludesTheWaitForItsCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const delay = 100 * time.Millisecond
		slowCommit := func() error { time.Sleep(delay); return nil }
		requireAge := func(lease *sluicev1.Lease) {
			t.Helper()
			if age, left := lease.GetAge().AsDuration(), lease.GetStartWithin().AsDuration(); age < delay || age+left != spec.DefaultStartWithin {
				t.Errorf("after a commit of %s, the age is %s, with %s to start", delay, age, left)
			}
		}
		waiting := r.longPoll()
		r.store.beforeCommit.Store(&slowCommit)
		r.create("n1")
		requireAge(receive(t, waiting)[0])

		id := r.create("n2")
		r.store.beforeCommit.Store(&slowCommit)
		requireAge(r.lease(id).Lease)
	})
}

func (r *rig) fillLine(node string, count int) {
	r.t.Helper()
	var creates errgroup.Group
	creates.SetLimit(64)
	for range count {
		creates.Go(func() error {
			_, err := r.Create(r.t.Context(), &sluicev1.CreateActionRequest{Cluster: "a", Spec: drain(node)}, "tester")
			return err
		})
	}
	check(r.t, creates.Wait())
}

// So many are ended by one statement. Their head ends in the same commit, which moves the line up just before it.
func TestAWatchSeesALongLineEndAndTheLineGoesOn(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const waiting = 250
		head := r.start(r.create("n1"))
		r.fillLine("n1", waiting)
		urgent, later := r.supersede("n1"), r.create("n1")
		h := r.lease(urgent)
		watch := r.watchCluster(r.get(urgent).GetRevision())
		_, err := r.Ack(t.Context(), []*sluicev1.AckActionsRequest{head.next(status(succeeded)), h.next(starting())}, onlyA)
		check(t, err)
		equal(t, "first change", receive(t, watch.snapshots).GetId(), head.GetActionId())
		for range waiting {
			got := receive(t, watch.snapshots)
			equal(t, fmt.Sprintf("{%v} is superseded", got), got.GetStatus().GetReason() == supersededReason && got.GetFinishTime() != nil, true)
		}
		equal(t, "last change", receive(t, watch.snapshots).GetId(), urgent)
		r.poll()
		h.ack(status(succeeded), recorded)
		r.lease(later)
		clusters, err := r.store.Clusters(t.Context(), sqlstore.ClusterFilter{Within: []string{"a"}, Limit: 1})
		check(t, err)
		equal(t, "unfinished actions", clusters[0].GetUnfinishedActions(), 1)
	})
}

// BenchmarkSupersede times the ack that ends the actions which wait on one node.
func BenchmarkSupersede(b *testing.B) {
	for _, kind := range []string{"sqlite", "postgres"} {
		for _, waiting := range []int{1, 100, 10_000} {
			b.Run(fmt.Sprint(kind, "/", waiting), func(b *testing.B) {
				database := filepath.Join(b.TempDir(), "sluice.db")
				if kind == "postgres" {
					database = postgres.Database(b)
				}
				r := newRig(b, database, waiting+1)
				for b.Loop() {
					b.StopTimer()
					r.fillLine("n1", waiting)
					h := r.lease(r.supersede("n1"))
					b.StartTimer()
					h.ack(starting(), proceed)
					b.StopTimer()
					h.ack(status(succeeded), recorded)
					r.poll()
					b.StartTimer()
				}
			})
		}
	}
}
