package snapshot

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
)

// jobs has the Jobs that have not completed, with only what decides whether an eviction fails them.
type jobs struct {
	byName map[types.NamespacedName]*batchv1.Job
	unread string
}

func newJobs() *jobs { return &jobs{byName: map[types.NamespacedName]*batchv1.Job{}} }

func (j *jobs) add(object runtime.Object) {
	if job, ok := object.(*batchv1.Job); ok && job.Status.CompletionTime == nil {
		j.byName[types.NamespacedName{Namespace: job.Namespace, Name: job.Name}] = &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{UID: job.UID}, Status: batchv1.JobStatus{Failed: job.Status.Failed},
			Spec: batchv1.JobSpec{BackoffLimit: job.Spec.BackoffLimit, BackoffLimitPerIndex: job.Spec.BackoffLimitPerIndex, PodFailurePolicy: job.Spec.PodFailurePolicy},
		}
	}
}

// Job returns one, or nil. It lists them all the first time or, if it may not list them, reads each once.
func (c *Cluster) Job(ctx context.Context, api *kube.Client, namespace, name string) (*batchv1.Job, error) {
	all, err := Derive(ctx, c, jobsKey, func() (*jobs, error) {
		j := newJobs()
		return j, reader(ctx, api, api.Jobs(), j.add, &j.unread)()
	})
	key := types.NamespacedName{Namespace: namespace, Name: name}
	switch {
	case err != nil:
		return nil, err
	case all.unread == "":
		return all.byName[key], nil
	default:
		return Derive(ctx, c, "Job "+key.String(), func() (*batchv1.Job, error) { return api.WithoutRetries().Job(ctx, namespace, name) })
	}
}
