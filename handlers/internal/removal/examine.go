package removal

import (
	appsv1 "k8s.io/api/apps/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
)

// examine answers plan.Examine from the snapshot. As in a drain, what could not be read is only said.
func (w *world) examine(step plan.Step) (answer plan.Answer) {
	obstacle := w.replacementObstacle
	if step.Pod.OfJob() {
		obstacle = w.jobFailure
	}
	var err error
	if answer.Obstacle, err = obstacle(step); err != nil {
		answer.Message = err.Error()
	}
	return answer
}

func (w *world) replacementObstacle(step plan.Step) (string, error) {
	objects, err := w.View.Workloads(w.ctx, w.API, w.storage)
	if err != nil {
		return "", err
	}
	_, obstacle, err := replace.Decide(w.ctx, objects, step, func(*appsv1.Deployment, *appsv1.ReplicaSet) (bool, error) { return false, nil })
	return obstacle, err
}

// jobFailure also counts the Job's pods on the plan's other nodes, since they use up the same backoffLimit.
func (w *world) jobFailure(step plan.Step) (string, error) {
	owner := step.Pod.Owner
	job, err := w.View.Job(w.ctx, w.API, step.Pod.Namespace, owner.Name)
	if job == nil || job.UID != owner.UID {
		return "", err
	}
	w.jobLosses[owner.UID] += step.Siblings
	return model.JobFailure(job, w.jobLosses[owner.UID]), nil
}
