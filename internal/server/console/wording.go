package console

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// templateFuncs all return plain values, never template.HTML, so everything that they return is escaped.
func templateFuncs() template.FuncMap {
	return template.FuncMap{
		"host":       hostOf,
		"join":       strings.Join,
		"short":      words.ShortID,
		"word":       words.Word,
		"tally":      words.Tally,
		"quantity":   words.Quantity,
		"allowance":  words.Allowance,
		"nodeStatus": words.NodeStatus,
		"progress":   words.RolloutTally,
		"stranded":   words.Unschedulable,
		"cause":      words.Cause,
		"empties":    words.EmptiesNode,
		"final":      spec.Final,
		"counted":    words.Counted,
		"int":        func(n int32) int { return int(n) },
		"message":    func(err error) string { return sentence(status.Convert(err).Message()) },
		"iso":        func(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.RFC3339) },
		"utc":        func(t *timestamppb.Timestamp) string { return t.AsTime().Format("Jan 2 15:04:05 UTC") },

		"sentence": sentence,
		"label":    label,
		"kind":     kindOf,
		"target":   targetOf,
		"usage":    usageOf,

		"stateBadge":   stateBadge,
		"actionBadge":  actionBadge,
		"podBadge":     podBadge,
		"rolloutBadge": rolloutBadge,
		"stageBadge":   stageBadge,
		"agentBadge":   agentBadge,
		"eventTone":    eventTone,
		"bar":          barOf,
		"drainTerms":   drainTerms,
		"rolloutTerms": rolloutTerms,
	}
}

// sentence starts a message of the API with a capital, unless its first word may be a name or a field.
func sentence(text string) string {
	first, _, _ := strings.Cut(text, " ")
	if first == "" || strings.ContainsFunc(first, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// label spells an enum value as a heading: REASON_NODE_NOT_FOUND is "Node not found".
func label(value fmt.Stringer) string {
	if value == sluicev1.Reason_REASON_DISRUPTION_BUDGET {
		return "PodDisruptionBudget"
	}
	word := words.Word(value)
	for _, prefix := range []string{"kind-", "mode-", "stage-", "state-"} {
		word = strings.TrimPrefix(word, prefix)
	}
	return sentence(strings.ReplaceAll(word, "-", " "))
}

// spell leaves out a duration's trailing zeros: "10m", not "10m0s".
func spell(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}

func kindOf(s *sluicev1.ActionSpec) string {
	kind := sentence(cmp.Or(spec.Kind(s), "action"))
	if s.GetDrainPool() != nil {
		kind = "Drain pool"
	}
	if s.GetDryRun() {
		kind += " (dry run)"
	}
	return kind
}

func targetOf(action *sluicev1.Action) string {
	return cmp.Or(action.GetStatus().GetNodeName(), words.Target(action.GetSpec()), "all nodes")
}

// A tone is a class in console.css. Color never carries a meaning that the text beside it does not.
type tone string

const (
	quiet tone = "quiet"
	busy  tone = "busy"
	good  tone = "good"
	warn  tone = "warn"
	bad   tone = "bad"
)

type badge struct {
	Tone tone
	Text string
}

func stateBadge(state sluicev1.State) badge {
	return badge{cmp.Or(map[sluicev1.State]tone{
		sluicev1.State_STATE_RUNNING:   busy,
		sluicev1.State_STATE_SUCCEEDED: good,
		sluicev1.State_STATE_SKIPPED:   warn,
		sluicev1.State_STATE_EXPIRED:   warn,
		sluicev1.State_STATE_FAILED:    bad,
	}[state], quiet), label(state)}
}

func actionBadge(action *sluicev1.Action) badge {
	switch state := action.GetStatus().GetState(); {
	case action.GetSpec().GetDryRun() && state == sluicev1.State_STATE_SUCCEEDED:
		return badge{quiet, "Would succeed"}
	case action.GetSpec().GetDryRun() && state == sluicev1.State_STATE_FAILED:
		return badge{quiet, "Would fail"}
	case !spec.Final(state) && action.GetCancelRequested():
		return badge{warn, "Canceling"}
	case !spec.Final(state) && action.GetStuckTime() != nil:
		return badge{bad, "Stuck"}
	default:
		return stateBadge(state)
	}
}

func podBadge(pod *sluicev1.PodReport) badge {
	return badge{cmp.Or(map[sluicev1.Outcome]tone{
		sluicev1.Outcome_OUTCOME_WAITING:       busy,
		sluicev1.Outcome_OUTCOME_TERMINATING:   busy,
		sluicev1.Outcome_OUTCOME_EVICTED:       good,
		sluicev1.Outcome_OUTCOME_LOST:          warn,
		sluicev1.Outcome_OUTCOME_DELETED:       warn,
		sluicev1.Outcome_OUTCOME_FORCE_DELETED: warn,
		sluicev1.Outcome_OUTCOME_BLOCKED:       bad,
	}[pod.GetOutcome()], quiet), sentence(strings.ReplaceAll(words.PodOutcome(pod), "-", " "))}
}

func rolloutBadge(r *sluicev1.Rollout) badge {
	return badge{cmp.Or(map[sluicev1.RolloutState]tone{
		sluicev1.RolloutState_ROLLOUT_STATE_RUNNING:   busy,
		sluicev1.RolloutState_ROLLOUT_STATE_PAUSED:    warn,
		sluicev1.RolloutState_ROLLOUT_STATE_STOPPING:  warn,
		sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED: good,
		sluicev1.RolloutState_ROLLOUT_STATE_FAILED:    bad,
	}[r.GetState()], quiet), label(r.GetState())}
}

func stageBadge(n *sluicev1.RolloutNode) badge {
	if n.GetFailure() != "" {
		return badge{bad, "Failed while " + strings.ToLower(label(n.GetStage()))}
	}
	return badge{phases[phaseOf(n)].Tone, label(n.GetStage())}
}

// silentAfter is when GetOverview calls an agent silent.
const silentAfter = 2 * time.Minute

func agentBadge(c *sluicev1.Cluster) badge {
	switch seen := c.GetLastSeenTime(); {
	case seen == nil:
		return badge{quiet, "Never seen"}
	case time.Since(seen.AsTime()) >= silentAfter:
		return badge{bad, "Silent"}
	default:
		return badge{good, "Active"}
	}
}

func eventTone(e *sluicev1.Event) tone {
	switch kind := e.GetKind(); {
	case kind == sluicev1.EventKind_EVENT_KIND_BLOCKED:
		return bad
	case slices.Contains([]sluicev1.EventKind{
		sluicev1.EventKind_EVENT_KIND_FORCED, sluicev1.EventKind_EVENT_KIND_REQUEUED,
		sluicev1.EventKind_EVENT_KIND_CANCEL_REQUESTED, sluicev1.EventKind_EVENT_KIND_PAUSED,
	}, kind):
		return warn
	default:
		return quiet
	}
}
