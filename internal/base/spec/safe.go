package spec

import (
	"slices"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// CallsSafe reports whether a status marks any machine as safe to power off: its own, or a pool's.
func CallsSafe(status *sluicev1.Status) bool {
	return status.GetSafeToPowerOff() || slices.ContainsFunc(status.GetNodes(), (*sluicev1.NodeReport).GetSafeToPowerOff)
}

// DropSafe withdraws a status's safe_to_power_off. It leaves a pool's nodes alone.
func DropSafe(status *sluicev1.Status) {
	status.SafeToPowerOff, status.VerifyTime = false, nil
}

// DropNodeSafe withdraws the safe_to_power_off of one of a pool's nodes.
func DropNodeSafe(node *sluicev1.NodeReport) {
	node.SafeToPowerOff, node.VerifyTime = false, nil
}

// HandBack turns a safe result that missed its lease into a hand-back with the same progress.
// A pool's nodes keep safe_to_power_off, which tells the next delivery which ones to verify again.
func HandBack(result *sluicev1.Status) *sluicev1.Status {
	status := proto.CloneOf(result)
	status.State, status.Reason = sluicev1.State_STATE_PENDING, sluicev1.Reason_REASON_UNSPECIFIED
	status.Message = "the result was not recorded before its lease ran out, so it has to be verified again"
	DropSafe(status)
	return status
}
