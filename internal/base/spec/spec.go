// Package spec validates actions and supplies their defaults. The CLI, the server and the agent share
// it, so that all three agree on what an action means.
package spec

import (
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// What an unset duration means.
const (
	DefaultEvictionTimeout = 10 * time.Minute
	DefaultDeleteTimeout   = 5 * time.Minute
	DefaultVolumeTimeout   = 2 * time.Minute
	DefaultWorkloadTimeout = 10 * time.Minute
	DefaultWaitTimeout     = 10 * time.Minute
	DefaultStartWithin     = time.Hour
	// DefaultSettleTime outlasts two of kube-proxy's syncs, and the pause of 1 s after each. If the old pod
	// stopped during a pause, it would be sent requests until the pause ended.
	DefaultSettleTime = 2500 * time.Millisecond
)

// Normalize returns a copy of s with taint effects and Ready statuses spelled as Kubernetes does.
func Normalize(s *sluicev1.ActionSpec) *sluicev1.ActionSpec {
	s = proto.CloneOf(s)
	taint := s.GetTaintNode()
	for _, list := range [][]*sluicev1.Taint{taint.GetAdd(), taint.GetRemove()} {
		for _, t := range list {
			if t != nil {
				t.Effect, _ = respell(t.GetEffect(), effects)
			}
		}
	}
	for i, status := range taint.GetIfReadyStatus() {
		taint.IfReadyStatus[i], _ = respell(status, readyStatuses)
	}
	return s
}

// respell returns the known word that matches in any letter case, or else the word as it came.
func respell(word string, known []string) (string, bool) {
	for _, k := range known {
		if strings.EqualFold(word, k) {
			return k, true
		}
	}
	return word, false
}

// DurationOr returns d, or the fallback if d is unset.
func DurationOr(d *durationpb.Duration, fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return d.AsDuration()
}

// DefaultTTL is how long an action has to start. A wait never starts, so its timeout has to come first.
func DefaultTTL(s *sluicev1.ActionSpec) time.Duration {
	if wait := s.GetWaitForNodes(); wait != nil {
		return min(DurationOr(wait.GetTimeout(), DefaultWaitTimeout)+time.Minute, maxDuration)
	}
	if deadline := Deadline(s); deadline > 0 {
		return min(deadline+DeadlineLapses, maxDuration)
	}
	return DefaultStartWithin
}

// Final reports whether an action in this state never changes again.
func Final(state sluicev1.State) bool {
	switch state {
	case sluicev1.State_STATE_SUCCEEDED, sluicev1.State_STATE_SKIPPED, sluicev1.State_STATE_FAILED,
		sluicev1.State_STATE_CANCELED, sluicev1.State_STATE_EXPIRED:
		return true
	default:
		return false
	}
}

// Starts reports whether an ack with this status asks the backend to confirm that the action may change
// the cluster. Other RUNNING acks only keep a lease alive while the action waits.
func Starts(status *sluicev1.Status) bool {
	return status.GetState() == sluicev1.State_STATE_RUNNING &&
		(status.GetNodeUid() != "" || len(status.GetNodes()) > 0)
}

// MaxPauseReasonBytes is the longest reason that a pause of clusters may have.
const MaxPauseReasonBytes = 256

// Clip returns text as valid UTF-8 of at most maxBytes, with an ellipsis where it was cut. A protobuf
// string that ends mid-character cannot be sent at all.
func Clip(text string, maxBytes int) string {
	const ellipsis = "..."
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= maxBytes {
		return text
	}
	if maxBytes <= len(ellipsis) {
		return ellipsis[:max(maxBytes, 0)]
	}
	end := maxBytes - len(ellipsis)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}
