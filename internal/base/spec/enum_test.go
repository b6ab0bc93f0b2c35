package spec_test

import (
	"testing"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestEnumNameDropsTheWholePrefix(t *testing.T) {
	t.Parallel()
	for want, value := range map[string]spec.Enum{
		"succeeded":   sluicev1.State_STATE_SUCCEEDED,
		"no_room":     sluicev1.Reason_REASON_NO_ROOM,
		"admin":       sluicev1.Role_ROLE_ADMIN,
		"aborted":     sluicev1.RolloutState_ROLLOUT_STATE_ABORTED,
		"draining":    sluicev1.RolloutStage_ROLLOUT_STAGE_DRAINING,
		"replace":     sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE,
		"reboot":      sluicev1.TaskKind_TASK_KIND_REBOOT,
		"unspecified": sluicev1.TaskKind_TASK_KIND_UNSPECIFIED,
		"99":          sluicev1.State(99),
	} {
		if got := spec.EnumName(value); got != want {
			t.Errorf("%v is spelled %q, want %q", value, got, want)
		}
	}
}
