package queue

import (
	"maps"
	"slices"
	"sync"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type subject int

const (
	work                      subject = iota // A cluster may have something to lease.
	readOnlyWork                             // The same, for the polls that take only what changes nothing.
	readOnlyOrSupersedingWork                // The same, for those that also take what supersedes.
	allActions                               // Some action of a cluster changed.
	oneAction
	missed      // Changes may have gone unannounced.
	unjournaled // The journal lacks a change that a watcher of the fleet waits for.
	journaled   // The journal may have new entries.
)

// workSubjects has a subject for each kind of poll, because work that one kind has looked at may still be there for another.
var workSubjects = []subject{work, readOnlyWork, readOnlyOrSupersedingWork}

type topic struct {
	subject subject
	name    string
}

// waiters is the registry of the polls and watches that wait on this replica. A
// notification carries no data and never blocks: whoever gets one reads the store.
type waiters struct {
	mu      sync.Mutex
	byTopic map[topic]map[waiter]struct{}
	// work holds the topics of the polls whose cluster may have got work since one last looked.
	work map[topic]bool
	// unjournaled holds the clusters that have changed while the fleet is watched, and "" if any may have.
	unjournaled map[string]bool
}

type waiter struct {
	notified chan struct{}
	// offers is unbuffered, so an offer is made only to a poll that can no longer time
	// out or look for work of its own. A poll that takes one must wait for its outcome.
	offers chan offer
	// agentID is set for a poll.
	agentID string
}

// An offer lets a create lease its action to a waiting poll, so that the action is delivered
// after one commit and not two. It yields the lease once that is committed, or nil if it is not.
type offer chan *sluicev1.Lease

func newWaiters() *waiters {
	return &waiters{byTopic: map[topic]map[waiter]struct{}{}, work: map[topic]bool{}, unjournaled: map[string]bool{}}
}

func (ws *waiters) subscribe(t topic) (w waiter, unsubscribe func()) { return ws.subscribeAs(t, "") }

func (ws *waiters) subscribeAs(t topic, agentID string) (w waiter, unsubscribe func()) {
	w = waiter{notified: make(chan struct{}, 1), offers: make(chan offer), agentID: agentID}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byTopic[t] == nil {
		ws.byTopic[t] = map[waiter]struct{}{}
	}
	ws.byTopic[t][w] = struct{}{}
	return w, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.byTopic[t], w)
		if len(ws.byTopic[t]) == 0 {
			delete(ws.byTopic, t)
		}
	}
}

// offer reports whether one of the cluster's polls took o, and whose. That poll then waits until o is filled or closed.
func (ws *waiters) offer(cluster string, o offer) (agentID string, taken bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.byTopic[topic{work, cluster}] {
		select {
		case w.offers <- o:
			return w.agentID, true
		default:
		}
	}
	return "", false
}

func (ws *waiters) notify(change Change) {
	if change.Work {
		ws.notifyWork(change.Cluster)
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.byTopic[topic{subject: journaled}]) > 0 {
		ws.unjournaled[change.Cluster] = true
		ws.notifyTopic(topic{subject: unjournaled})
	}
	if change.Cluster == "" {
		for t := range ws.byTopic {
			if !slices.Contains(workSubjects, t.subject) {
				ws.notifyTopic(t)
			}
		}
		return
	}
	ws.notifyTopic(topic{allActions, change.Cluster})
	for _, id := range change.Actions {
		ws.notifyTopic(topic{oneAction, id})
	}
}

func (ws *waiters) notifyWork(cluster string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, subject := range workSubjects {
		t := topic{subject, cluster}
		ws.work[t] = true
		ws.notifyTopic(t)
	}
}

// takeWork reports whether the cluster may have work. It clears the flag before the
// caller reads the store, so that work which arrives during the read sets it again.
func (ws *waiters) takeWork(t topic) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	flagged := ws.work[t]
	delete(ws.work, t)
	return flagged
}

// takeUnjournaled returns the clusters that have changed since the last call, and whether others may have too.
func (ws *waiters) takeUnjournaled() (clusters []string, missedSome bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	defer clear(ws.unjournaled)
	return slices.Collect(maps.Keys(ws.unjournaled)), ws.unjournaled[""]
}

func (ws *waiters) notifyJournaled() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.notifyTopic(topic{subject: journaled})
}

func (ws *waiters) notifyTopic(t topic) {
	for w := range ws.byTopic[t] {
		select {
		case w.notified <- struct{}{}:
		default:
		}
	}
}
