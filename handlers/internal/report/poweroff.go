package report

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// PowerOffCheck is what a live check has found on a node that is cordoned or deleted.
type PowerOffCheck struct {
	// Began is when the pods were listed. It is zero for a prediction, which is never safe.
	Began time.Time
	Pods  []*model.Pod
	// Volumes are those still attached that should not be.
	Volumes []string
	// NameTaken is set if another node has registered under the same name.
	NameTaken bool
	// Err is why the check could not be finished.
	Err error
}

// Apply is the one rule for safe_to_power_off. It sets that and verify_time, or adds to the message why not.
func (c PowerOffCheck) Apply(status *sluicev1.Status) {
	status.SafeToPowerOff, status.VerifyTime = false, nil
	const unsafe = ", but it is not safe to power off: "
	switch workloads := model.Workloads(c.Pods); {
	case c.Err != nil:
		status.Message += unsafe + c.Err.Error()
	case c.NameTaken:
		status.Message += unsafe + "a node of that name has registered again, and may take pods"
	case len(workloads) > 0:
		status.Message += unsafe + "it still has " + Names(workloads)
	case len(c.Volumes) > 0:
		status.Message += unsafe + "a volume is still attached: " + some(slices.Sorted(slices.Values(c.Volumes)))
	case !c.Began.IsZero():
		status.SafeToPowerOff, status.VerifyTime = true, timestamppb.New(c.Began)
	}
}
