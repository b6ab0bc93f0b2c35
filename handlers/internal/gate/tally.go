package gate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/policy"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// nodeState is one node's part in the limits.
type nodeState struct {
	name, zone            string
	uid, providerID       string
	unavailable, cordoned bool
	draining              bool
	// tainted is when Sluice last added a NoExecute taint that the node still has.
	tainted time.Time
	// labels has only the keys that the policy's limits select on.
	labels labels.Set
}

func newNodeState(node *corev1.Node, labelKeys []string) nodeState {
	r := record.OfNode(node)
	s := nodeState{name: node.Name, zone: model.Zone(node), unavailable: model.NodeUnavailable(node), draining: r.Draining}
	s.uid, s.providerID, s.cordoned = string(node.UID), node.Spec.ProviderID, node.Spec.Unschedulable
	for _, taint := range node.Spec.Taints {
		if taint.TimeAdded != nil && slices.Contains(r.NoExecute, taint.Key) && taint.TimeAdded.After(s.tainted) {
			s.tainted = taint.TimeAdded.Time
		}
	}
	for _, key := range labelKeys {
		if value, set := node.Labels[key]; set {
			s.labels = labels.Merge(s.labels, labels.Set{key: value})
		}
	}
	return s
}

// limitKeys lists the label keys that the policy's limits select on.
func limitKeys(p policy.Policy) (keys []string) {
	for _, limit := range p.Limits {
		requirements, _ := limit.Nodes.Requirements()
		for _, requirement := range requirements {
			keys = append(keys, requirement.Key())
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// tally is what counts against one policy's limits at one moment.
type tally struct {
	policy  policy.Policy
	now     time.Time
	closure *sluicev1.Closure

	nodes int
	// These hold node names. Counted is the unavailable ones, and those that have been promised a place.
	unavailable, counted, draining map[string]bool
	// recordedDraining holds those whose own record says that a drain has begun, and has not ended.
	recordedDraining map[string]bool
	// groups are in the order of the policy's limits.
	groups []group
	// lastTaint and tainting say when each zone last had a NoExecute taint, and whether one is being written.
	lastTaint map[string]time.Time
	tainting  map[string]bool

	// hourly and passes are maxNodesPerHour and deadlineDrainsPerHour. Neither can be told if countsErr is set.
	hourly, passes quota
	countsErr      error
	// underWay holds the UIDs of the nodes that an action has started on, and is still at work on.
	underWay map[string]bool

	pending    int
	pendingErr error

	// obstacles holds each rule's, which thousands of waiters may share.
	obstacles map[string]obstacle
}

// group is the nodes that one of the policy's limits matches.
type group struct {
	members, counted map[string]bool
}

func newTally(p policy.Policy) *tally {
	now := time.Now()
	return &tally{
		policy: p, now: now, closure: p.State(now).GetClosure(),
		unavailable: map[string]bool{}, counted: map[string]bool{}, draining: map[string]bool{}, tainting: map[string]bool{},
		hourly: newQuota(p.MaxNodesPerHour), passes: newQuota(p.DeadlineDrainsPerHour), underWay: map[string]bool{}, obstacles: map[string]obstacle{},
	}
}

func (t *tally) addNodes(nodes []nodeState) {
	t.nodes, t.recordedDraining = len(nodes), map[string]bool{}
	for _, node := range nodes {
		if node.draining {
			t.recordedDraining[node.name] = true
		}
		if node.unavailable {
			t.unavailable[node.name], t.counted[node.name] = true, true
		}
	}
	for _, limit := range t.policy.Limits {
		g := group{map[string]bool{}, map[string]bool{}}
		for _, node := range nodes {
			if !limit.Nodes.Matches(node.labels) {
				continue
			}
			g.members[node.name] = true
			if t.counted[node.name] {
				g.counted[node.name] = true
			}
		}
		t.groups = append(t.groups, g)
	}
}

func (t *tally) addCounts(counts record.Counts, err error) {
	t.hourly.store(counts.Nodes)
	t.passes.store(counts.Passes)
	t.countsErr = err
}

// add needs the gate's mutex if the ticket has been handed out.
func (t *tally) add(ticket *Ticket) {
	n := ticket.need
	if n.unavailable {
		t.counted[n.node] = true
		for _, g := range t.groups {
			if g.members[n.node] {
				g.counted[n.node] = true
			}
		}
	}
	if n.slot {
		t.draining[n.node] = true
	}
	if n.turn {
		t.tainting[n.zone] = true
	}
	if n.resumed || n.starts && ticket.used {
		t.underWay[n.uid] = true
	} else if n.starts && n.uid != "" {
		t.hourly.promise(n)
	}
	if ticket.pass && !ticket.used {
		t.passes.promise(n)
	}
}

// withdraw takes back the places that a pool's node was promised, for the next node to have.
func (t *tally) withdraw(n need) {
	if !t.unavailable[n.node] {
		delete(t.counted, n.node)
		for _, g := range t.groups {
			delete(g.counted, n.node)
		}
	}
	if t.hourly.counts[n.uid].Time.IsZero() {
		delete(t.hourly.counts, n.uid)
	}
}

// quota is one of the limits on how many nodes there may be in an hour.
type quota struct {
	limit int
	// counts is by UID. One that has been promised, and is not stored yet, has no time.
	counts map[string]record.Count
}

func newQuota(limit int) quota { return quota{limit, map[string]record.Count{}} }

func (q quota) store(counts map[string]record.Count) { maps.Copy(q.counts, counts) }

func (q quota) promise(n need) {
	if _, counted := q.counts[n.uid]; !counted {
		q.counts[n.uid] = record.Count{Name: n.node}
	}
}

func (q quota) left() int { return max(q.limit-len(q.counts), 0) }

func (q quota) fits(uid string) bool {
	own, counted := q.counts[uid]
	return !own.Time.IsZero() || counted && len(q.counts) <= q.limit || len(q.counts) < q.limit
}

// usedUp names the nodes that use the quota up, and says when there is next room in it.
func (q quota) usedUp(now time.Time) (names []string, until time.Time) {
	var times []time.Time
	for _, count := range q.counts {
		names, times = append(names, count.Name), append(times, cmp.Or(count.Time, now))
	}
	slices.SortFunc(times, time.Time.Compare)
	return names, times[len(times)-q.limit].Add(record.CountsLast)
}
