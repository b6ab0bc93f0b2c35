package plan

import (
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
)

// deadlineMargin is the time that a pod's last moment leaves for the request, and for the kubelet to act on it.
const deadlineMargin = 5 * time.Second

// LastMoment is when a pod has to be told to stop, if it is to have its whole grace period before the deadline.
func (o Options) LastMoment(pod *model.Pod) time.Time {
	return o.Deadline.Add(-pod.Grace - deadlineMargin)
}
