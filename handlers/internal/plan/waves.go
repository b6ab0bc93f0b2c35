package plan

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
)

const (
	// agentOrder is the last wave.
	agentOrder = math.MaxInt
	// maxWaveBlock is the longest that blocked pods keep critical ones waiting.
	maxWaveBlock = 30 * time.Second
)

func (d *Drain) isAgent(t *TrackedPod) bool {
	return t.Name == d.Options.Agent.Name && t.Namespace == d.Options.Agent.Namespace
}

func (d *Drain) waveOf(t *TrackedPod) int {
	switch {
	case d.isAgent(t):
		return agentOrder
	case d.gaveWay && !t.ExplicitOrder:
		return 0
	default:
		return t.Order
	}
}

// listWaves keeps the waves that are over, so that the others' shares of the time do not change.
func (p *pass) listWaves() {
	if !p.Options.MeetsDeadline {
		return
	}
	for _, t := range slices.Concat(p.Gone, p.pods) {
		if !p.isAgent(t) && (p.Options.Removes(t.Pod) || !t.StoppingSince.IsZero()) {
			p.waves = append(p.waves, p.waveOf(t))
		}
	}
	slices.Sort(p.waves)
	p.waves = slices.Compact(p.waves)
}

// waveIsOpen reports whether the pods of earlier waves have gone, or have had their share of the time.
func (p *pass) waveIsOpen(t *TrackedPod) bool {
	return p.waveOf(t) <= p.wave || p.Options.MeetsDeadline && p.passed(p.opensAt(t))
}

// opensAt splits the time before a pod's last moment evenly between the waves. A pod that waited until its last
// moment would leave its PDB no time to allow the eviction.
func (p *pass) opensAt(t *TrackedPod) time.Time {
	earlier, found := slices.BinarySearch(p.waves, p.waveOf(t))
	if !found {
		return p.lastMoment(t)
	}
	return p.lastMoment(t).Add(-max(p.lastMoment(t).Sub(p.start), 0) / time.Duration(len(p.waves)) * time.Duration(len(p.waves)-earlier))
}

// outlastsBlockedWave reports whether critical pods have waited long enough for ordinary ones that are
// all blocked. Those may be waiting for them in turn: a storage pod's PDB opens only once the pods that
// use its volumes have left. An order that a user has set is kept, whatever comes of it.
func (p *pass) outlastsBlockedWave() bool {
	if p.wave != 0 || p.gaveWay || p.InFallback() || p.Options.SkipEviction {
		return false
	}
	critical := false
	for _, v := range p.Verdicts {
		switch t := v.Pod; {
		case v.Outcome == left || p.waveOf(t) > model.CriticalOrder:
		case t.Order == model.CriticalOrder:
			critical = critical || !t.ExplicitOrder
		case t.ExplicitOrder || !p.stuck(v):
			return false
		}
	}
	p.holdsCriticalPods = critical
	return critical && p.passed(p.givesWayAt(p.now))
}

// stuck reports whether a pod is blocked. That includes one whose PDB has refused it although this drain has evicted
// none of that PDB's pods: no replacement is then on its way that would let the PDB allow a disruption.
func (p *pass) stuck(v Verdict) bool {
	if v.Pod.Last.Kind == model.PDBRefused && len(v.PDBs) == 1 && p.drawnOn[v.PDBs[0].Key()].IsZero() {
		return true
	}
	return v.Outcome == blocked && v.Stall == nil // Evicting critical pods makes no room for a replacement.
}

// givesWayAt is when critical pods stop waiting for blocked ones. It leaves them most of this attempt's time.
func (d *Drain) givesWayAt(now time.Time) time.Time {
	return cmp.Or(d.blockedSince, now).Add(min(maxWaveBlock, d.Options.EvictionTimeout/4, d.TimesOutAt().Sub(d.began)/4))
}
