package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func (r *rig) fleet() sluicev1.FleetServiceClient { return sluicev1.NewFleetServiceClient(r.conn) }

func TestBadRequestsToTheFleetNameTheirField(t *testing.T) {
	r := start(t, "", Options{})
	ctx, fleet, tooMany := r.root(), r.fleet(), map[string]string{}
	for i := range 17 {
		tooMany[fmt.Sprint("k", i)] = ""
	}
	labeled := func(labels map[string]string) error {
		request := drain("a", "n1")
		request.Labels, request.RequestId = labels, "key"
		return errorOf(r.CreateAction(ctx, request))
	}
	list := func(request *sluicev1.ListFleetActionsRequest) error {
		return errorOf(fleet.ListFleetActions(ctx, request))
	}
	watch, err := fleet.WatchFleetActions(ctx, &sluicev1.WatchFleetActionsRequest{ResumeToken: "AAAAAAAAAAAAAAAAAAAAAAAA"})
	check(t, err)
	for text, err := range map[string]error{
		"labels: has 17":            labeled(tooMany),
		"labels[k]":                 labeled(map[string]string{"k": "a,b=c"}),
		"label_selector":            list(&sluicev1.ListFleetActionsRequest{LabelSelector: "a in b"}),
		"cluster_selector: cannot":  list(&sluicev1.ListFleetActionsRequest{ClusterSelector: "a>1"}),
		"node_name: needs cluster":  list(&sluicev1.ListFleetActionsRequest{NodeName: "n1"}),
		"resume_token":              errorOf(watch.Recv()),
		"label_selector: is only":   errorOf(fleet.CancelFleetActions(ctx, &sluicev1.CancelFleetActionsRequest{AllClusters: true, LabelSelector: new(" ")})),
		"label_selector: is empty":  errorOf(fleet.CancelFleetActions(ctx, &sluicev1.CancelFleetActionsRequest{AllClusters: true, LabelSelector: new("")})),
		"one of cluster and all":    errorOf(fleet.CancelFleetActions(ctx, &sluicev1.CancelFleetActionsRequest{})),
		"exactly one of cluster":    errorOf(fleet.ResumeClusters(ctx, &sluicev1.ResumeClustersRequest{Cluster: "a", AllClusters: true})),
		"reason: must be UTF-8":     errorOf(fleet.PauseClusters(ctx, &sluicev1.PauseClustersRequest{Cluster: "a", Reason: "\x1b[2J"})),
		"is both set and removed":   errorOf(fleet.LabelCluster(ctx, &sluicev1.LabelClusterRequest{Name: "a", Set: map[string]string{"k": ""}, Remove: []string{"k"}})),
		"states: 99 is not a state": errorOf(r.ListRollouts(ctx, &sluicev1.ListRolloutsRequest{States: []sluicev1.RolloutState{99}})),
	} {
		fails(t, err, codes.InvalidArgument, text)
	}
	fails(t, errorOf(fleet.PauseClusters(ctx, &sluicev1.PauseClustersRequest{Cluster: "typo"})), codes.NotFound, "typo")
	check(t, labeled(map[string]string{"batch": "1"}))
	fails(t, labeled(map[string]string{"batch": "2"}), codes.AlreadyExists, "other labels")
}

func TestClustersAreFoundByTheirLabels(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: "ab", Labels: map[string]string{"env": "prod", "old": ""}})))
		for _, name := range []string{"ab", "b"} {
			labeled, err := r.fleet().LabelCluster(r.root(), &sluicev1.LabelClusterRequest{Name: name, Set: map[string]string{"team": "x"}, Remove: []string{"old"}})
			check(t, err)
			equal(t, "labels of "+name, fmt.Sprint(labeled.GetCluster().GetLabels()), map[string]string{"ab": "map[env:prod team:x]", "b": "map[team:x]"}[name])
		}
		for want, request := range map[string]*sluicev1.ListClustersRequest{
			"ab b": {LabelSelector: "team=x"}, "a b": {LabelSelector: "env!=prod"}, "a ab": {NamePrefix: "a"}, "ab": {NamePrefix: "a", LabelSelector: "team"},
		} {
			var names []string
			listed, err := r.ListClusters(r.root(), request)
			check(t, err)
			for _, cluster := range listed.GetClusters() {
				names = append(names, cluster.GetName())
			}
			equal(t, request.String(), strings.Join(names, " "), want)
		}
	})
}

func (r *rig) pausedClusters() (names string) {
	r.t.Helper()
	listed, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{})
	check(r.t, err)
	for _, cluster := range listed.GetClusters() {
		if cluster.GetPause() != nil {
			names += cluster.GetName()
		}
	}
	return names
}

func TestAllClustersMeansThoseOfTheToken(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		fleet, customer := r.fleet(), r.with(write, "a")
		pauseAll, resumeAll := &sluicev1.PauseClustersRequest{AllClusters: true, Reason: "incident"}, &sluicev1.ResumeClustersRequest{AllClusters: true}
		check(t, errorOf(fleet.PauseClusters(customer, pauseAll)))
		equal(t, "paused by the customer", r.pausedClusters(), "a")

		check(t, errorOf(fleet.PauseClusters(r.root(), pauseAll)))
		check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: "c"})))
		equal(t, "paused by the operator", r.pausedClusters(), "abc")
		fails(t, errorOf(fleet.ResumeClusters(customer, resumeAll)), codes.FailedPrecondition, "incident")

		check(t, errorOf(fleet.ResumeClusters(r.root(), &sluicev1.ResumeClustersRequest{Cluster: "b"})))
		equal(t, "after one was resumed", r.pausedClusters(), "ac")
		check(t, testutil.GatherAndCompare(r.registry, strings.NewReader(`
			# HELP sluice_server_paused_clusters Clusters in which the server lets no new change start.
			# TYPE sluice_server_paused_clusters gauge
			sluice_server_paused_clusters 2
		`), "sluice_server_paused_clusters"))
		overview, err := fleet.GetOverview(r.root(), &sluicev1.GetOverviewRequest{})
		check(t, err)
		equal(t, "overview", fmt.Sprint(len(overview.GetPauses()), overview.GetResumedClusters()), "2 [b]")
		overview, err = fleet.GetOverview(r.root(), &sluicev1.GetOverviewRequest{Limit: 1})
		check(t, err)
		equal(t, "a shorter overview", fmt.Sprint(len(overview.GetPauses()), overview.GetMorePauses()), "1 true")

		check(t, errorOf(fleet.ResumeClusters(r.root(), resumeAll)))
		equal(t, "after all were", r.pausedClusters(), "")
	})
}

func TestARolloutObeysThePauseOfItsCluster(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPool(t, "a", 2)
		p.connect(r)
		id := r.roll(rolloutOf(reboot, "all", "a"))
		r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetTask().GetOffered() })

		check(t, errorOf(r.fleet().PauseClusters(r.root(), &sluicev1.PauseClustersRequest{Cluster: "a", Reason: "incident"})))
		p.runTasks(r)
		r.await(id, func(seen *sluicev1.Rollout) bool {
			return strings.HasSuffix(seen.GetMessage(), ": incident") && !seen.GetNodes()[0].GetTask().GetOffered()
		})
		_, actions, tasks := p.counts()
		equal(t, "during the pause", actions+tasks, "map[drain n1:1 taint n1:1 taint n2:1]map[]")

		check(t, errorOf(r.PauseRollout(r.root(), &sluicev1.PauseRolloutRequest{Id: id})))
		overview, err := r.fleet().GetOverview(r.root(), &sluicev1.GetOverviewRequest{})
		check(t, err)
		equal(t, "paused rollouts", len(overview.GetPausedRollouts()), 1)
		check(t, errorOf(r.ResumeRollout(r.with(write), &sluicev1.ResumeRolloutRequest{Id: id})))
		check(t, errorOf(r.fleet().ResumeClusters(r.root(), &sluicev1.ResumeClustersRequest{Cluster: "a"})))

		var kinds []string
		events := r.awaitState(id, succeeded).GetTimeline()
		for _, event := range events {
			kinds = append(kinds, strings.TrimPrefix(event.GetKind().String(), "EVENT_KIND_"))
		}
		equal(t, "timeline", strings.Join(kinds, " "), "CREATED STARTED PAUSED RESUMED ENDED")
		equal(t, "resumed by", strings.Fields(events[3].GetBy())[0], "tester")
	})
}

func TestTheOverviewHasSilentAgents(t *testing.T) {
	database := postgres.Database(t)
	r := start(t, database, Options{})
	check(t, r.server.store.RecordLastSeen(t.Context(), []sqlstore.LastSeen{{Cluster: "a"}, {Cluster: "b"}}))
	check(t, postgres.Exec(t.Context(), database, fmt.Sprintf(`UPDATE agents SET seen_at = seen_at - %d WHERE cluster = 'b'`, (silentAfter+time.Second).Microseconds())))
	overview, err := r.fleet().GetOverview(r.root(), &sluicev1.GetOverviewRequest{})
	check(t, err)
	equal(t, "silent", len(overview.GetSilentClusters()), 1)
	equal(t, "which", overview.GetSilentClusters()[0].GetName(), "b")
	overview, err = r.fleet().GetOverview(r.with(read, "a"), &sluicev1.GetOverviewRequest{})
	check(t, err)
	equal(t, "silent for a token of the other", len(overview.GetSilentClusters()), 0)

	for _, name := range []string{"unused", "waiting"} {
		check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: name})))
	}
	r.create("waiting", "n1")
	check(t, postgres.Exec(t.Context(), database, fmt.Sprintf(`UPDATE actions SET created_at = created_at - %d`, (silentAfter+time.Second).Microseconds())))
	overview, err = r.fleet().GetOverview(r.root(), &sluicev1.GetOverviewRequest{})
	check(t, err)
	equal(t, "silent, with one that never called", len(overview.GetSilentClusters()), 2)
	equal(t, "which", overview.GetSilentClusters()[1].GetName(), "waiting")
}

func stuckOn(id string, pods ...*sluicev1.PodReport) *queue.Record {
	return &queue.Record{Action: &sluicev1.Action{Id: id, Status: &sluicev1.Status{Reason: sluicev1.Reason_REASON_VOLUME_ATTACHED, Pods: pods}}}
}

func TestStuckActionsAreGroupedByWhatBlocksThem(t *testing.T) {
	pod := func(namespace string, reason sluicev1.Reason, by string) *sluicev1.PodReport {
		return &sluicev1.PodReport{Namespace: namespace, Name: "p", Reason: reason, BlockedBy: []string{by}, Outcome: sluicev1.Outcome_OUTCOME_WAITING}
	}
	const pdb, webhook = sluicev1.Reason_REASON_DISRUPTION_BUDGET, sluicev1.Reason_REASON_WEBHOOK
	var lines []string
	for _, blocker := range groupByBlocker([]*queue.Record{
		stuckOn("1", pod("shop", pdb, "db"), pod("shop", pdb, "db"), pod("shop", webhook, "guard"), pod("shop", sluicev1.Reason_REASON_EARLIER_WAVE, "")),
		stuckOn("2", pod("blog", pdb, "db"), pod("blog", webhook, "guard")),
		stuckOn("3"),
	}) {
		line := blockerKey(blocker)
		for _, action := range blocker.GetActions() {
			line += fmt.Sprintf(" %s:%d", action.GetId(), action.GetPodCount())
		}
		lines = append(lines, line)
	}
	equal(t, "groups", strings.Join(lines, "\n"), `REASON_WEBHOOK "" ["guard"] 1:1 2:1
REASON_DISRUPTION_BUDGET "shop" ["db"] 1:2
REASON_DISRUPTION_BUDGET "blog" ["db"] 2:1
REASON_VOLUME_ATTACHED "" [] 3:0`)
}

func TestTheOverviewFitsAResponseWhateverAgentsReport(t *testing.T) {
	var records []*queue.Record
	long := strings.Repeat("x", 1000)
	for i := range stuckShown {
		var pods []*sluicev1.PodReport
		for j := range 250 {
			pods = append(pods, &sluicev1.PodReport{
				Namespace: long, Name: long, NodeName: long, Message: long, Remedy: long, BlockedBy: []string{fmt.Sprint(i, j%20, long), long, long, long},
				Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET, Outcome: sluicev1.Outcome_OUTCOME_BLOCKED,
			})
		}
		records = append(records, stuckOn(long[:36], pods...))
	}
	if size := proto.Size(&sluicev1.GetOverviewResponse{Blockers: groupByBlocker(records)}); size > queue.MaxPageBytes {
		t.Fatalf("the blockers take %d bytes", size)
	}
}

// pausingStore has a cluster paused between the decision to hand out a task and its commit.
type pausingStore struct{ *sqlstore.Store }

func (s pausingStore) SaveRollout(ctx context.Context, was, next *sluicev1.Rollout) error {
	return cmp.Or(s.Pause(ctx, nil, "dana", ""), s.Store.SaveRollout(ctx, was, next))
}

func TestNoTaskIsHandedOutOnceAPauseHasReturned(t *testing.T) {
	r := start(t, "", Options{})
	newPool(t, "a", 1).connect(r)
	id := r.roll(rolloutOf(reboot, "all", "a"))
	r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetTask().GetOffered() })

	other := driver.New(pausingStore{r.server.store}, r.server.queue, driver.Options{LeaseDuration: time.Hour, Observe: func(_, _ *sluicev1.Rollout) {}})
	check(t, errorOf(other.Get(t.Context(), id)))
	tasks, err := other.Poll(t.Context(), func(string, string) bool { return true }, 1, 0)
	check(t, err)
	equal(t, "paused", r.pausedClusters(), "ab")
	equal(t, "tasks", len(tasks), 0)
}

func TestCancelingEverythingLeavesNoTaintOfAnAbortedRollout(t *testing.T) {
	r := start(t, "", Options{})
	p := newPool(t, "a", 2)
	p.connect(r)
	id := r.roll(rolloutOf(reboot, "all", "a"))
	r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetTask().GetOffered() })
	check(t, errorOf(r.fleet().PauseClusters(r.root(), &sluicev1.PauseClustersRequest{Cluster: "a"})))
	check(t, errorOf(r.AbortRollout(r.root(), &sluicev1.AbortRolloutRequest{Id: id})))
	untainting := func(unlike string) func(*sluicev1.Rollout) bool {
		return func(seen *sluicev1.Rollout) bool {
			return !slices.ContainsFunc(seen.GetNodes(), func(n *sluicev1.RolloutNode) bool {
				return n.GetStage() != sluicev1.RolloutStage_ROLLOUT_STAGE_UNTAINTING || n.GetAction().GetId() == "" || strings.Contains(unlike, n.GetAction().GetId())
			})
		}
	}
	first := r.await(id, untainting(""))
	check(t, errorOf(r.fleet().CancelFleetActions(r.root(), &sluicev1.CancelFleetActionsRequest{Cluster: "a"})))
	r.await(id, untainting(first.String()))
	check(t, errorOf(r.fleet().ResumeClusters(r.root(), &sluicev1.ResumeClustersRequest{Cluster: "a"})))
	r.awaitState(id, aborted)
	_, actions, _ := p.counts()
	equal(t, "actions", actions, "map[drain n1:1 taint n1:2 taint n2:2 uncordon n1:1]")
}

func TestAPageOfClustersWithLongLabelsFitsAResponse(t *testing.T) {
	clusters := slices.Repeat([]*sluicev1.Cluster{{Labels: map[string]string{"k": strings.Repeat("v", 6000)}}}, maxPageSize)
	page, more := fitPage(clusters, maxPageSize)
	equal(t, "more", more, true)
	equal(t, "fits", proto.Size(&sluicev1.ListClustersResponse{Clusters: page}) < maxMessageBytes, true)
}
