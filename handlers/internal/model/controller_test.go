package model_test

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/model"
)

func TestJobFailure(t *testing.T) {
	onDisruption := func(action batchv1.PodFailurePolicyAction) *batchv1.PodFailurePolicy {
		return &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: batchv1.PodFailurePolicyActionFailJob, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Values: []int32{42}}},
			{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}}},
		}}
	}
	zero, two := new(int32(0)), new(int32(2))
	for name, c := range map[string]struct {
		spec         batchv1.JobSpec
		failed, pods int
		want         string
	}{
		"the default limit":            {pods: 6},
		"no retries":                   {spec: batchv1.JobSpec{BackoffLimit: zero}, pods: 1, want: "backoffLimit is 0"},
		"one retry left":               {spec: batchv1.JobSpec{BackoffLimit: two}, failed: 1, pods: 1},
		"more pods than retries":       {spec: batchv1.JobSpec{BackoffLimit: two}, failed: 1, pods: 2, want: "backoffLimit is 2"},
		"no retries for an index":      {spec: batchv1.JobSpec{BackoffLimitPerIndex: zero}, pods: 1, want: "backoffLimitPerIndex"},
		"disruptions are ignored":      {spec: batchv1.JobSpec{BackoffLimit: zero, PodFailurePolicy: onDisruption("Ignore")}, pods: 1},
		"disruptions count":            {spec: batchv1.JobSpec{BackoffLimit: zero, PodFailurePolicy: onDisruption("Count")}, pods: 1, want: "backoffLimit"},
		"a disruption fails it anyway": {spec: batchv1.JobSpec{PodFailurePolicy: onDisruption("FailJob")}, pods: 1, want: "FailJob"},
	} {
		got := model.JobFailure(&batchv1.Job{Spec: c.spec, Status: batchv1.JobStatus{Failed: int32(c.failed)}}, c.pods)
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
