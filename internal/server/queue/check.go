package queue

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Bounds on requests, far above what real ones need.
const (
	maxStatusBytes    = 2 << 20
	maxStatusEntries  = 5000
	maxRequestIDBytes = 256
	maxNodeNameBytes  = 253
	maxTTL            = 365 * 24 * time.Hour
)

var (
	clusterPattern  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	idPrefixPattern = regexp.MustCompile(`^[0-9a-f-]{0,36}$`)
)

// ValidCluster reports whether a cluster may have this name.
func ValidCluster(name string) bool { return clusterPattern.MatchString(name) }

// ValidNodeText reports whether a node's name, as an agent gave it, is fit to store and to filter by.
func ValidNodeText(name string) bool {
	return name != "" && CheckText("", name, maxNodeNameBytes) == nil
}

// ValidIDPrefix reports whether the id of an action or a rollout may start with this text, or be it.
func ValidIDPrefix(text string) bool { return idPrefixPattern.MatchString(text) }

// CheckRequestID refuses an idempotency key that is unfit to store.
func CheckRequestID(id string) error { return CheckText("request_id", id, maxRequestIDBytes) }

func validID(id string) bool { return len(id) == 36 && idPrefixPattern.MatchString(id) }

// CheckText refuses text that is too long, or unfit for a database column or a line of a table.
func CheckText(field, text string, maxBytes int) error {
	switch {
	case len(text) > maxBytes:
		return Refuse(Invalid, "%s: is %d bytes long; the most is %d", field, len(text), maxBytes)
	case !utf8.ValidString(text), strings.ContainsFunc(text, unicode.IsControl):
		return Refuse(Invalid, "%s: must be UTF-8 without control characters", field)
	}
	return nil
}

// CheckDuration refuses a duration that is set and out of range.
func CheckDuration(field string, d *durationpb.Duration, least, most time.Duration) error {
	if d != nil && (d.CheckValid() != nil || d.AsDuration() < least || d.AsDuration() > most) {
		return Refuse(Invalid, "%s: must be between %s and %s", field, least, most)
	}
	return nil
}

func knownState(state sluicev1.State) bool {
	return state >= sluicev1.State_STATE_PENDING && state <= sluicev1.State_STATE_EXPIRED
}

// ackProblem says what is wrong with an ack, or returns "". Unknown reasons
// and fields pass: they come from a newer agent, and are kept for newer readers.
func ackProblem(ack *sluicev1.AckActionsRequest) string {
	status := ack.GetStatus()
	switch {
	case ack.GetSequence() < 1:
		return "sequence: must be at least 1"
	case !knownState(status.GetState()):
		return "status.state: is missing or unknown"
	case max(len(status.GetPods()), len(status.GetNodes()), len(status.GetWarnings())) > maxStatusEntries:
		return fmt.Sprintf("status: pods, nodes and warnings may each have at most %d entries", maxStatusEntries)
	case proto.Size(status) > maxStatusBytes:
		return fmt.Sprintf("status: is over %d MiB", maxStatusBytes>>20)
	}
	return ""
}
