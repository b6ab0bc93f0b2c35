package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const nodesUnreadable = "waiting, because the cluster's nodes cannot be read: "

// Observed is what is known of the world outside a rollout.
type Observed struct {
	Now time.Time
	// Nodes are those of the rollout's current cluster. They are nil while they are not known, and Problem may then say why.
	Nodes   View
	Problem string
	// PausedBy is set while that cluster is paused: who did it, and why.
	PausedBy string
	// Foreign has the UIDs of nodes that other rollouts hold.
	Foreign map[string]bool
	// Actions has the actions that the rollout's nodes name, by request id, as far as they are known.
	Actions map[string]*sluicev1.Action
}

// pass is the scratch space of one call of Next.
type pass struct {
	*draft
	Settings
	seen Observed
	// pool is the current cluster's part of the draft's nodes.
	pool []*sluicev1.RolloutNode
	wake time.Time
	// held says what keeps the rollout from going on.
	held string
}

// Next returns a rollout's next state, and when time alone would change that, if ever.
func Next(r *sluicev1.Rollout, seen Observed) (next *sluicev1.Rollout, wake time.Time) {
	if Final(r.GetState()) {
		return r, time.Time{}
	}
	p := &pass{draft: newDraft(r, seen.Now), seen: seen}
	p.pool = nodesOf(p.GetNodes(), r.GetCluster())
	p.Settings, _ = SettingsOf(r.GetSpec(), len(p.pool)) // It was validated before it was stored.
	untaintsLeft := taintsAtOnce
	for _, n := range p.pool {
		if n.GetStage() == untainting {
			untaintsLeft--
		}
	}
	for _, n := range p.GetNodes() {
		// A waiting node that is given up on has its taint removed next, so those count against taintsAtOnce.
		idle := n.GetStage() == waiting
		if p.needsALook(n) && (!idle || untaintsLeft > 0) {
			p.edit(n, p.advance)
			if idle {
				untaintsLeft--
			}
		}
	}
	if p.seen.Nodes != nil && p.GetState() != stopping {
		p.noteUnrelated()
		p.startNodes()
	}
	p.conclude()
	if Final(p.GetState()) {
		p.note(sluicev1.EventKind_EVENT_KIND_ENDED, "", spec.EnumName(p.GetState()))
	}
	return p.result(), p.wake
}

// needsALook spares the thousands of nodes that only wait from being copied on every pass.
func (p *pass) needsALook(n *sluicev1.RolloutNode) bool {
	switch {
	case ended(n):
		return false
	case p.givesUp(n):
		return true
	case n.GetStage() == waiting:
		return p.gone(n)
	default:
		return n.GetStage() != pending && n.GetFailure() == ""
	}
}

// givesUp reports whether the node is only to be restored.
func (p *pass) givesUp(n *sluicev1.RolloutNode) bool {
	return p.GetState() == stopping || n.GetSkipped()
}

// passed reports whether a moment has come, and if it has not, makes sure of another pass when it does.
func (p *pass) passed(moment time.Time) bool {
	if !p.now.Before(moment) {
		return true
	}
	if p.wake.IsZero() || moment.Before(p.wake) {
		p.wake = moment
	}
	return false
}

// gone reports whether the node is known to have been deleted, or to match no longer.
func (p *pass) gone(n *sluicev1.RolloutNode) bool {
	return p.seen.Nodes != nil && p.seen.Nodes[n.GetUid()] == nil
}

// whyClosed says why no drain may start now, or is "".
func (p *pass) whyClosed() string {
	if p.GetState() != running {
		return "the rollout is paused"
	}
	if p.seen.PausedBy != "" {
		return p.clusterPause()
	}
	if p.Calendar.OpenAt(p.now) {
		if closing := p.Calendar.NextClosing(p.now); !closing.IsZero() {
			p.passed(closing)
		}
		return ""
	}
	opening := p.Calendar.NextOpening(p.now)
	p.passed(opening)
	return "the window opens on " + p.Calendar.Format(opening)
}

func (p *pass) clusterPause() string { return "the cluster was paused by " + p.seen.PausedBy }

// conclude decides about the rollout as a whole. A change of its state or cluster asks for another pass at once.
func (p *pass) conclude() {
	unfinished := slices.IndexFunc(p.GetNodes(), func(n *sluicev1.RolloutNode) bool { return !ended(n) })
	hasFailed := func(n *sluicev1.RolloutNode) bool { return n.GetFailure() != "" }
	atWork := slices.ContainsFunc(p.pool, func(n *sluicev1.RolloutNode) bool { return !ended(n) && !hasFailed(n) })
	cause, _, _ := strings.Cut(p.GetMessage(), "; "+nodesUnreadable)
	switch {
	case p.GetState() == stopping && unfinished < 0:
		p.State, p.NextState, p.Message, p.FinishTime = p.GetNextState(), 0, cause, timestamppb.New(p.now)
	case p.GetState() == stopping && p.seen.Problem != "":
		p.Message = cause + "; " + nodesUnreadable + clip(p.seen.Problem)
	case p.GetState() == stopping:
		p.Message = cause
	case !atWork && slices.ContainsFunc(p.pool, hasFailed):
		if p.GetState() == running {
			p.State, p.NextState, p.Message, p.wake = stopping, failed, "the rollout failed on "+names(p.pool, hasFailed), p.now
		}
	case unfinished < 0:
		p.State, p.Message, p.FinishTime = succeeded, "", timestamppb.New(p.now)
	case !atWork:
		p.Cluster, p.UnrelatedNodeUids, p.wake = p.GetNodes()[unfinished].GetCluster(), nil, p.now
	case p.GetState() == paused:
	case p.seen.Problem != "":
		p.Message = nodesUnreadable + clip(p.seen.Problem)
	case p.seen.PausedBy != "":
		p.Message = "waiting, because " + p.clusterPause()
	default:
		p.Message = p.held
	}
}

// hold notes the first thing that keeps the rollout waiting.
func (p *pass) hold(format string, args ...any) {
	p.held = cmp.Or(p.held, fmt.Sprintf(format, args...))
}

// names lists the first few nodes that match.
func names(nodes []*sluicev1.RolloutNode, match func(*sluicev1.RolloutNode) bool) string {
	const shown = 5
	var list []string
	for _, n := range nodes {
		if match(n) {
			list = append(list, label(n))
		}
	}
	if len(list) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(list[:shown], ", "), len(list)-shown)
	}
	return strings.Join(list, ", ")
}

// label names the node that a reader should look at.
func label(n *sluicev1.RolloutNode) string {
	if n.GetStage() == done {
		return cmp.Or(n.GetReplacementName(), n.GetName())
	}
	return n.GetName()
}
