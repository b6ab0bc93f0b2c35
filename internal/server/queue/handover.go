package queue

import (
	"sync"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// handovers lets a create lease its action to a poll that is waiting on this
// replica, so that the action is delivered after one commit and not two.
type handovers struct {
	mu    sync.Mutex
	desks map[string]*desk
}

// desk is where one cluster's polls wait. Offers is unbuffered, so an offer is
// made only to a poll that can no longer time out or look for work of its own.
type desk struct {
	offers chan offer
	polls  int
}

// An offer yields a lease once that is committed, or nil if it is not.
type offer chan *sluicev1.Lease

// await returns the offers for a cluster. Whoever takes one must see it through.
func (h *handovers) await(cluster string) (offers <-chan offer, leave func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.desks[cluster]
	if d == nil {
		d = &desk{offers: make(chan offer)}
		h.desks[cluster] = d
	}
	d.polls++
	return d.offers, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if d.polls--; d.polls == 0 {
			delete(h.desks, cluster)
		}
	}
}

// propose reports whether a poll took the offer. That poll then waits until it is filled or closed.
func (h *handovers) propose(cluster string, o offer) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.desks[cluster]
	if d == nil {
		return false
	}
	select {
	case d.offers <- o:
		return true
	default:
		return false
	}
}
