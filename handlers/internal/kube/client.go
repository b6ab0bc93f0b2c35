// Package kube is the handlers' only way to the API server. It retries what is transient for a bounded
// time, guards every write with a precondition, and returns what is final as an Error.
package kube

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/internal/kubeclient"
)

// Client talks to one API server.
type Client struct {
	core       kubeclient.Core
	apps       kubeclient.Apps
	batch      kubeclient.Batch
	policy     kubeclient.Policy
	storage    kubeclient.Storage
	networking kubeclient.Networking
	// retryTimeout bounds one call with all its retries.
	retryTimeout time.Duration
	noRetries    bool
}

// New makes no request.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	// Drains bound their requests in flight instead; a rate limit would only add latency.
	config.QPS, config.RateLimiter = -1, nil
	// A timeout here would cut watches.
	config.Timeout = 0
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	api, err := kubeclient.New(config)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return &Client{
		core: api.Core, apps: api.Apps, batch: api.Batch, policy: api.Policy, storage: api.Storage, networking: api.Networking,
		retryTimeout: defaultRetryTimeout,
	}, nil
}

// get reads one object. A missing one is nil.
func get[T any](ctx context.Context, c *Client, right Right, name string, request func(context.Context, string, metav1.GetOptions) (*T, error)) (found *T, err error) {
	err = c.call(ctx, func(ctx context.Context, _ func()) error {
		object, err := request(ctx, name, metav1.GetOptions{})
		if err == nil {
			found = object
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return classify(right, err)
	})
	return found, err
}

// Node reads a node, or nil if there is none.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return get(ctx, c, getNodes, name, c.core.Nodes().Get)
}

// Claim reads a PersistentVolumeClaim, or nil if there is none.
func (c *Client) Claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return get(ctx, c, getClaims, name, c.core.PersistentVolumeClaims(namespace).Get)
}

// Volume reads a PersistentVolume, or nil if there is none.
func (c *Client) Volume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return get(ctx, c, getVolumes, name, c.core.PersistentVolumes().Get)
}

// ReplicaSet reads a ReplicaSet, or nil if there is none.
func (c *Client) ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error) {
	return get(ctx, c, getReplicaSets, name, c.apps.ReplicaSets(namespace).Get)
}

// Deployment reads a Deployment, or nil if there is none.
func (c *Client) Deployment(ctx context.Context, namespace, name string) (*appsv1.Deployment, error) {
	return get(ctx, c, getDeployments, name, c.apps.Deployments(namespace).Get)
}

// StatefulSet reads a StatefulSet, or nil if there is none.
func (c *Client) StatefulSet(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error) {
	return get(ctx, c, getStatefulSets, name, c.apps.StatefulSets(namespace).Get)
}

// Job reads a Job, or nil if there is none.
func (c *Client) Job(ctx context.Context, namespace, name string) (*batchv1.Job, error) {
	return get(ctx, c, getJobs, name, c.batch.Jobs(namespace).Get)
}
