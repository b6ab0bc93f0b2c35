package drain

import (
	"context"
	"time"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
)

// examineTimeout is short because evictions wait for the answer, which is only advice.
const examineTimeout = 2 * time.Second

// examine answers plan.Examine. It never fails: what could not be read is said in the answer's Message.
func examine(ctx context.Context, api *kube.Client, step plan.Step) (answer plan.Answer) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	var err error
	api = api.WithoutRetries()
	if step.Pod.OfJob() {
		answer.Obstacle, err = jobFailure(ctx, api, step)
	} else {
		_, answer.Obstacle, err = replace.Evaluate(ctx, api, step)
	}
	if err != nil {
		answer.Message = err.Error()
	}
	return answer
}

func jobFailure(ctx context.Context, api *kube.Client, step plan.Step) (string, error) {
	job, err := api.Job(ctx, step.Pod.Namespace, step.Pod.Owner.Name)
	if job == nil || job.UID != step.Pod.Owner.UID {
		return "", err
	}
	return model.JobFailure(job, step.Siblings), nil
}
