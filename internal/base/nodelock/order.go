package nodelock

import "time"

// maxDeliverySkew is how much longer one lease may have been on its way than another.
const maxDeliverySkew = time.Second

// order places an action among the others by when it was created. That time is an estimate, because a lease
// has only the action's age.
type order struct {
	created, received time.Time
	arrival           int64
	resumed           bool
}

// before reports whether c's action was created before the other's. Backends hand new actions out in the order
// of creation, so arrival decides where the ages are too close to tell. Leases that lapsed come in any order.
func (c *Claim) before(other *Claim) bool {
	a, b := c.order, other.order
	gap := b.created.Sub(a.created)
	switch {
	case c.action == other.action:
		return false
	case gap != 0 && (gap.Abs() > maxDeliverySkew || a.received.Equal(b.received) || a.resumed && b.resumed):
		return gap > 0
	default:
		return a.arrival < b.arrival
	}
}
