package queue

import "sync"

type subject int

const (
	work       subject = iota // A cluster may have something to lease.
	allActions                // Some action of a cluster changed.
	oneAction
	missed // Changes may have gone unannounced.
)

type topic struct {
	subject subject
	name    string
}

// signals wakes this replica's polls and watches. A signal carries no data and
// never blocks; the store stays the only truth.
type signals struct {
	mu          sync.Mutex
	subscribers map[topic]map[chan struct{}]struct{}
	// work holds the clusters that no poll has looked at since they may have got some.
	work map[string]bool
}

func newSignals() *signals {
	return &signals{subscribers: map[topic]map[chan struct{}]struct{}{}, work: map[string]bool{}}
}

func (s *signals) subscribe(t topic) (woken <-chan struct{}, unsubscribe func()) {
	ch := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscribers[t] == nil {
		s.subscribers[t] = map[chan struct{}]struct{}{}
	}
	s.subscribers[t][ch] = struct{}{}
	return ch, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers[t], ch)
		if len(s.subscribers[t]) == 0 {
			delete(s.subscribers, t)
		}
	}
}

func (s *signals) raise(change Change) {
	if change.Work {
		s.raiseWork(change.Cluster)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if change.Cluster == "" {
		for t := range s.subscribers {
			if t.subject != work {
				s.wake(t)
			}
		}
		return
	}
	s.wake(topic{allActions, change.Cluster})
	for _, id := range change.Actions {
		s.wake(topic{oneAction, id})
	}
}

func (s *signals) raiseWork(cluster string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.work[cluster] = true
	s.wake(topic{work, cluster})
}

// takeWork reports whether the cluster is worth a look. The flag drops before
// the look, so that work which arrives during it raises the flag again.
func (s *signals) takeWork(cluster string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	raised := s.work[cluster]
	delete(s.work, cluster)
	return raised
}

func (s *signals) wake(t topic) {
	for ch := range s.subscribers[t] {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
}
