package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// historySpan is within the server's default retention.
	historySpan = 28 * 24 * time.Hour
	// teams is the number of values of the label "team". It is a prime, so that a team has actions in every cluster.
	teams = 7
	// ticketed is how many actions, the oldest, also have the label ticket=4711.
	ticketed = 50
	// blockers is how many different PDBs the stuck drains wait for.
	blockers = 5
	// troubleSpan is the number of clusters that one unit of trouble is spread over.
	troubleSpan = 50
)

// A trouble is what needs attention.
type trouble struct{ stuck, pausedRollouts, silent, paused int }

// unitOfTrouble is what troubleSpan clusters have, if they have any.
var unitOfTrouble = trouble{stuck: 10, pausedRollouts: 2, silent: 2, paused: 1}

func (t trouble) times(n int) trouble {
	return trouble{t.stuck * n, t.pausedRollouts * n, t.silent * n, t.paused * n}
}

func (t trouble) String() string {
	return fmt.Sprintf("%d stuck drains, %d paused rollouts, %d silent agents, %d paused clusters", t.stuck, t.pausedRollouts, t.silent, t.paused)
}

func siteCluster(i int) string { return "cluster-" + strconv.Itoa(i) }

// numbers starts a statement with a table of the numbers n from 0 up to, and without, count.
func numbers(count int) string {
	return fmt.Sprintf(`WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < %d) `, count)
}

func micros(fromNow time.Duration) int64 { return time.Now().Add(fromNow).UnixMicro() }

// addClusters dates each agent's last call a day ahead, so that it is not silent however long the run takes.
func (l *loader) addClusters(count int) {
	l.exec(numbers(count) + fmt.Sprintf(`
		INSERT INTO clusters (name, created_at, labels)
		SELECT 'cluster-' || n, %d, ',env=' || CASE WHEN n %% 10 < 7 THEN 'prod' ELSE 'staging' END || ',region=r' || (n %% 6) || ',' FROM numbers`,
		micros(-2*historySpan)))
	l.exec(fmt.Sprintf(`INSERT INTO agents (cluster, cluster_uid, id, version, seen_at) SELECT name, 'uid-' || name, 'sluice-agent-0', 'v1.4.0', %d FROM clusters`,
		micros(24*time.Hour)))
}

func podsOf(outcome sluicev1.Outcome, count int) []*sluicev1.PodReport {
	pods := make([]*sluicev1.PodReport, count)
	for i := range pods {
		pods[i] = &sluicev1.PodReport{Namespace: "shop", Name: fmt.Sprintf("web-6d4cf56db6-x7k2%d", i), Uid: uuid.NewString(), Outcome: outcome}
	}
	return pods
}

func blocked(state sluicev1.State, pdb string) *sluicev1.Status {
	pods := podsOf(sluicev1.Outcome_OUTCOME_BLOCKED, 2)
	for _, pod := range pods {
		pod.Reason, pod.BlockedBy = sluicev1.Reason_REASON_DISRUPTION_BUDGET, []string{pdb}
		pod.Message, pod.Remedy = "is under a PDB that allows no disruption", "add a replica, or relax the PDB"
	}
	return &sluicev1.Status{
		State: state, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET, NodeUid: started().GetNodeUid(), Message: "2 pods remain", Cordoned: true,
		Counts: &sluicev1.PodCounts{Evicted: 3, Remaining: 2}, Pods: append(pods, podsOf(sluicev1.Outcome_OUTCOME_EVICTED, 3)...),
	}
}

func (l *loader) timeline(kinds ...sluicev1.EventKind) []byte {
	events := &sluicev1.Action{}
	for _, kind := range kinds {
		events.Timeline = append(events.Timeline, &sluicev1.Event{Time: timestamppb.Now(), Kind: kind, By: "agent sluice-agent-0"})
	}
	return l.encode(events)
}

var untilStart = []sluicev1.EventKind{sluicev1.EventKind_EVENT_KIND_CREATED, sluicev1.EventKind_EVENT_KIND_DELIVERED, sluicev1.EventKind_EVENT_KIND_STARTED}

// addHistory gives the clusters finished drains in turn, evenly over historySpan.
func (l *loader) addHistory(size fleetSize) {
	drained := succeeded()
	drained.Pods = podsOf(sluicev1.Outcome_OUTCOME_EVICTED, 5)
	// There are 101, a prime, so that every cluster gets all of them in time.
	endings := slices.Concat(
		slices.Repeat([]*sluicev1.Status{drained}, 86),
		slices.Repeat([]*sluicev1.Status{blocked(sluicev1.State_STATE_FAILED, "keep-web")}, 9),
		slices.Repeat([]*sluicev1.Status{{State: sluicev1.State_STATE_CANCELED, Message: "canceled"}}, 3),
		slices.Repeat([]*sluicev1.Status{{State: sluicev1.State_STATE_SKIPPED, Reason: sluicev1.Reason_REASON_NODE_NOT_FOUND}}, 3))
	l.exec(`CREATE TEMPORARY TABLE endings (slot BIGINT PRIMARY KEY, state INTEGER, status ` + l.bytes + `)`)
	for i, status := range endings {
		const stride = 37 // It mixes the endings.
		l.exec(`INSERT INTO endings VALUES ($1, $2, $3)`, i*stride%len(endings), int32(status.GetState()), l.encode(status))
	}
	l.exec(numbers(size.actions)+fmt.Sprintf(`
		INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run, created_by,
			created_at, expires_at, started_at, finished_at, state, safe_to_power_off, attempts, spec, status, timeline, labels)
		SELECT %[1]s, 'cluster-' || (n %% %[2]d), 2 + n / %[2]d, 2 + n / %[2]d, %[1]s, 'n1', 'drain', FALSE, 'autoscaler',
			%[3]s, %[3]s + 3600000000, %[3]s + 100000, %[3]s + 40000000, state, state = 3, 1, CAST($1 AS %[4]s), status, CAST($2 AS %[4]s),
			',team=t' || (n %% %[5]d) || CASE WHEN n < %[6]d THEN ',ticket=4711,' ELSE ',' END
		FROM numbers CROSS JOIN endings WHERE slot = n %% %[7]d`,
		l.randomID, size.clusters, fmt.Sprintf(`%d + n * %d`, micros(-historySpan-time.Hour), historySpan.Microseconds()/int64(size.actions)),
		l.bytes, teams, ticketed, len(endings)),
		l.encode(drainSpec("n1")), l.timeline(append(slices.Clone(untilStart), sluicev1.EventKind_EVENT_KIND_ENDED)...))
	l.exec(`INSERT INTO action_labels (label, created_at, action) SELECT substr(labels, 2, 7), created_at, id FROM actions`)
	l.exec(`INSERT INTO action_labels (label, created_at, action) SELECT 'ticket=4711', created_at, id FROM actions WHERE labels LIKE '%,ticket=4711,'`)
	l.exec(fmt.Sprintf(`UPDATE clusters SET revision = %d`, 2+size.actions/size.clusters))
	l.exec(`INSERT INTO journal_heads SELECT name, created_at, revision FROM clusters`)
}

// addTrouble gives one unit of trouble to each troubleSpan clusters, from the unit first up to, and without, last.
func (l *loader) addTrouble(first, last int) {
	l.exec(`BEGIN`)
	for unit := first; unit < last; unit++ {
		next := unit * troubleSpan
		for _, kind := range []struct {
			count int
			add   func(cluster string)
		}{
			{unitOfTrouble.stuck, func(cluster string) { l.addStuckDrain(cluster, "keep-"+strconv.Itoa(next%blockers)) }},
			{unitOfTrouble.pausedRollouts, l.addPausedRollout},
			{unitOfTrouble.silent, func(cluster string) {
				l.exec(`UPDATE agents SET seen_at = $1 WHERE cluster = $2`, micros(-time.Hour), cluster)
			}},
			{unitOfTrouble.paused, func(cluster string) {
				l.exec(`INSERT INTO pauses VALUES ($1, TRUE, 'on-call', $2, 'a change freeze')`, cluster, micros(-time.Hour))
			}},
		} {
			for range kind.count {
				kind.add(siteCluster(next))
				next++
			}
		}
	}
	l.exec(`COMMIT`)
}

// addStuckDrain gives the drain a lease that outlasts the run.
func (l *loader) addStuckDrain(cluster, pdb string) {
	l.exec(`UPDATE clusters SET revision = revision + 1, unfinished = unfinished + 1 WHERE name = $1`, cluster)
	l.exec(fmt.Sprintf(`
		INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run, created_by, created_at, expires_at, started_at,
			waiting_since, stuck_at, deadline, due_at, state, attempts, lease_token, spec, status, timeline)
		SELECT %[1]s, name, revision, revision, '', 'n1', 'drain', FALSE, 'autoscaler', %[2]d, %[3]d, %[2]d,
			%[2]d, %[2]d, %[3]d, %[3]d, 2, 1, %[1]s, CAST($2 AS %[4]s), CAST($3 AS %[4]s), CAST($4 AS %[4]s)
		FROM clusters WHERE name = $1`, l.randomID, micros(-10*time.Minute), micros(24*time.Hour), l.bytes),
		cluster, l.encode(drainSpec("n1")), l.encode(blocked(sluicev1.State_STATE_RUNNING, pdb)),
		l.timeline(append(slices.Clone(untilStart), sluicev1.EventKind_EVENT_KIND_BLOCKED)...))
}

// addPausedRollout adds a reboot of ten nodes that was paused before the first had its turn.
func (l *loader) addPausedRollout(cluster string) {
	const nodes = 10
	r := &sluicev1.Rollout{
		Id: uuid.NewString(), Cluster: cluster, State: sluicev1.RolloutState_ROLLOUT_STATE_PAUSED, Message: "paused by on-call", Revision: 1,
		Spec:   &sluicev1.RolloutSpec{Clusters: []string{cluster}, NodeSelector: "pool=blue", Mode: sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT},
		Counts: &sluicev1.RolloutCounts{Total: nodes}, CreatedBy: "on-call", CreateTime: timestamppb.Now(),
	}
	l.exec(`INSERT INTO rollouts (id, first_cluster, request_id, created_at, revision, state, failed_nodes, header) VALUES ($1, $2, '', $3, 1, $4, 0, $5)`,
		r.GetId(), cluster, r.GetCreateTime().AsTime().UnixMicro(), int32(r.GetState()), l.encode(r))
	l.exec(`INSERT INTO rollout_clusters (rollout, cluster) VALUES ($1, $2)`, r.GetId(), cluster)
	for i := range int32(nodes) {
		l.exec(`INSERT INTO rollout_nodes (rollout, position, revision, node) VALUES ($1, $2, 1, $3)`, r.GetId(), i, l.encode(&sluicev1.RolloutNode{
			Position: i, Cluster: cluster, Name: fmt.Sprint("blue-", i), Uid: uuid.NewString(), Stage: sluicev1.RolloutStage_ROLLOUT_STAGE_WAITING,
		}))
	}
}
