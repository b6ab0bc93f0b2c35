package gate

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/policy"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The policy has two exemptions from maxFallback and minEvictionTimeout: deadNodeAfter, and a pass, which is
// one of deadlineDrainsPerHour.

// forNode returns the policy as it applies to a drain or a delete of the request's node.
func (r Request) forNode(p policy.Policy) policy.Policy {
	if r.Node != nil && p.DeadNodeAfter > 0 && model.SilentFor(r.Node, time.Now()) >= p.DeadNodeAfter {
		p.MaxFallback, p.MinEvictionTimeout = sluicev1.Fallback_FALLBACK_FORCE_DELETE, 0
	}
	return p
}

func (r Request) hasDeadline() bool { return r.Drain != nil && !r.Drain.Deadline.IsZero() }

func (r Request) mayPass(p policy.Policy) bool {
	return r.Node != nil && r.hasDeadline() && mayPass(p, r.Drain.Deadline)
}

// evictsFor is how long it is from now until the deadline has the first pod deleted.
func (r Request) evictsFor(p policy.Policy) time.Duration {
	least := time.Duration(math.MaxInt64)
	for _, pod := range model.Where(r.Pods, r.Drain.Stops) {
		if !slices.Contains(p.ProtectedNamespaces, pod.Namespace) {
			least = min(least, time.Until(r.Drain.LastMoment(pod)))
		}
	}
	return max(least, 0).Truncate(time.Second)
}

// checkDeadline treats a deadline as a forced drain, since it deletes pods and may cut their grace short.
func checkDeadline(p policy.Policy, r Request) error {
	if !r.hasDeadline() {
		return nil
	}
	err := checkFallback(p, sluicev1.Fallback_FALLBACK_FORCE_DELETE, "a deadline")
	if err != nil || r.Node != nil && r.resumed() { // Narrow holds a resumed drain to minEvictionTimeout.
		return err
	}
	return checkTimeout(p, r.evictsFor(p), "the deadline, less the longest grace period,")
}

// checkPassingDrain is checkDrain for a drain that has a pass.
func checkPassingDrain(p policy.Policy, r Request) error {
	if r.Drain.Fallback == sluicev1.Fallback_FALLBACK_FORCE_DELETE {
		return cmp.Or(checkDrainFallback(p, r.Drain), checkDrainPods(p, r))
	}
	return checkDrainPods(p, r)
}

// Narrow fits a running drain's options to the policy as it is now. A drain that could not start now goes
// on evicting, which PDBs keep safe, but loses its fallback, and deletes no pod for its deadline.
func (g *Gate) Narrow(r Request) plan.Options {
	p, o := r.forNode(g.policy()), *r.Drain
	forces := p.MaxFallback == sluicev1.Fallback_FALLBACK_FORCE_DELETE
	o.EvictOnly, o.MinEviction = p.ProtectedNamespaces, p.MinEvictionTimeout
	if !forces {
		o.MaxGrace = 0
	}
	// A dry run takes no pass. Its verdict on whether one is left comes from Predict.
	if r.mayPass(p) && (r.Ticket != nil && r.Ticket.pass || r.DryRun && checkDrain(p, r) != nil) {
		o.Fallback, o.MinEviction = min(o.Fallback, max(p.MaxFallback, sluicev1.Fallback_FALLBACK_DELETE)), 0
	} else {
		o.Fallback, o.MeetsDeadline = min(o.Fallback, p.MaxFallback), o.MeetsDeadline && forces
	}
	if p.Paused || model.NodeOptOut(r.Node) != "" || cmp.Or(checkKinds(p, r), checkNode(p, r)) != nil {
		o.Fallback, o.MeetsDeadline = sluicev1.Fallback_FALLBACK_NONE, false
	}
	return o
}
