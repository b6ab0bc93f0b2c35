package sqlstore

import (
	"slices"
	"sync"
	"time"
)

const (
	// These bound, in records, what a commit takes from one line and in all. The update
	// that passes a bound is still taken, so that an update of any size gets its turn.
	lineRecords   = 16
	commitRecords = 128
	// overlapAfter is how long updates wait to share the next commit, rather than begin one beside the current one.
	overlapAfter = 10 * time.Millisecond
)

// A scheduler decides which updates share each commit. Clusters take turns, and each is in
// one commit at a time. So however many updates one cluster has waiting, it delays another
// by only one share, and it holds only one connection.
type scheduler struct {
	// commit runs on a goroutine of its own. It must call release for each share.
	commit     func([]*share)
	maxRunning int

	mu sync.Mutex
	// waiting has an entry for each cluster that is in turns or in a commit.
	waiting map[string]*lines
	turns   []string
	running int
	// recent is set while a commit runs that began less than overlapAfter ago.
	recent bool
}

// A share is one cluster's updates in a commit, in order.
type share struct {
	cluster string
	updates []*update
}

// lines are a cluster's waiting updates, and have nothing to do with a node's line of actions.
// Each share takes from both, so neither can starve the other.
type lines struct{ urgent, ordinary []*update }

func (l *lines) of(u *update) *[]*update {
	if u.selection.Urgent {
		return &l.urgent
	}
	return &l.ordinary
}

func (s *scheduler) add(cluster string, u *update) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[cluster] == nil {
		s.waiting[cluster], s.turns = &lines{}, append(s.turns, cluster)
	}
	line := s.waiting[cluster].of(u)
	*line = append(*line, u)
	s.start()
}

// withdraw reports false if the update has been taken into a commit.
func (s *scheduler) withdraw(cluster string, u *update) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[cluster] == nil {
		return false
	}
	line := s.waiting[cluster].of(u)
	i := slices.Index(*line, u)
	if i >= 0 {
		*line = slices.Delete(*line, i, i+1)
	}
	return i >= 0
}

// release ends a cluster's turn. The updates that were put off go first in its next one.
func (s *scheduler) release(cluster string, putOff ...*update) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := s.waiting[cluster]
	for _, u := range slices.Backward(putOff) {
		*waiting.of(u) = slices.Insert(*waiting.of(u), 0, u)
	}
	if len(waiting.urgent)+len(waiting.ordinary) == 0 {
		delete(s.waiting, cluster)
		return
	}
	s.turns = append(s.turns, cluster)
	s.start()
}

// start begins a commit if it is time for one. The caller holds mu.
func (s *scheduler) start() {
	if s.recent || s.running == s.maxRunning {
		return
	}
	if shares := s.take(); len(shares) > 0 {
		s.recent = true
		s.running++
		go s.run(shares)
	}
}

func (s *scheduler) run(shares []*share) {
	slow := time.AfterFunc(overlapAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.recent = false
		s.start()
	})
	s.commit(shares)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slow.Stop() {
		s.recent = false
	}
	s.running--
	s.start()
}

func (s *scheduler) take() (shares []*share) {
	for total := 0; total < commitRecords && len(s.turns) > 0; s.turns = s.turns[1:] {
		sh := &share{cluster: s.turns[0]}
		waiting := s.waiting[sh.cluster]
		total += sh.takeFrom(&waiting.urgent) + sh.takeFrom(&waiting.ordinary)
		if len(sh.updates) == 0 { // All were withdrawn.
			delete(s.waiting, sh.cluster)
			continue
		}
		shares = append(shares, sh)
	}
	return shares
}

func (sh *share) takeFrom(line *[]*update) (records int) {
	count := 0
	for _, u := range *line {
		if records >= lineRecords {
			break
		}
		// Most claims find far fewer records than their limit.
		records += max(1, len(u.selection.IDs), min(u.selection.Limit, lineRecords))
		count++
	}
	sh.updates = append(sh.updates, (*line)[:count]...)
	*line = slices.Delete(*line, 0, count)
	return records
}
