// Package kube is the handlers' only way to the API server. It retries what is transient for a bounded
// time, guards every write with a precondition, and turns what is final into a reason.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	networkingclient "k8s.io/client-go/kubernetes/typed/networking/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
)

const defaultPatience = 2 * time.Minute

// Client talks to one API server.
type Client struct {
	// A whole clientset would link every API group's client, and make the agent megabytes larger in memory.
	core       *coreclient.CoreV1Client
	apps       *appsclient.AppsV1Client
	policy     *policyclient.PolicyV1Client
	storage    *storageclient.StorageV1Client
	networking *networkingclient.NetworkingV1Client
	// patience bounds one call with all its retries.
	patience time.Duration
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
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	core, coreErr := coreclient.NewForConfigAndClient(config, connection)
	apps, appsErr := appsclient.NewForConfigAndClient(config, connection)
	policy, policyErr := policyclient.NewForConfigAndClient(config, connection)
	storage, storageErr := storageclient.NewForConfigAndClient(config, connection)
	networking, networkingErr := networkingclient.NewForConfigAndClient(config, connection)
	if err := cmp.Or(coreErr, appsErr, policyErr, storageErr, networkingErr); err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return &Client{core: core, apps: apps, policy: policy, storage: storage, networking: networking, patience: defaultPatience}, nil
}

// WithPatience returns a client whose calls give up on an outage after d.
func (c *Client) WithPatience(d time.Duration) *Client {
	patient := *c
	patient.patience = d
	return &patient
}

func newBackoff() *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(2*time.Second),
		backoff.WithMaxElapsedTime(0),
	)
}

var errNoAnswer = errors.New("the API server did not answer in time")

type headwayKey struct{}

// madeHeadway renews the patience of the call under way, so that a long list is not taken for an outage.
func madeHeadway(ctx context.Context) {
	if renew, ok := ctx.Value(headwayKey{}).(func()); ok {
		renew()
	}
}

// call repeats request until it succeeds, fails for good, or the client's patience runs out.
func call[T any](ctx context.Context, c *Client, right Right, request func(context.Context) (T, error)) (T, error) {
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(c.patience, func() { cancel(errNoAnswer) })
	defer timer.Stop()
	bounded = context.WithValue(bounded, headwayKey{}, func() { timer.Reset(c.patience) })
	last := errNoAnswer
	var denial Denial
	result, err := backoff.RetryWithData(func() (T, error) {
		result, err := request(bounded)
		if bounded.Err() == nil {
			last = err
		}
		if denial.Lasts(lacksRight(err)) || err != nil && !transient(err) {
			return result, backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithContext(newBackoff(), bounded))
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	case bounded.Err() != nil:
		err = last
	}
	return result, explain(right, err)
}

// get reads one object. A missing one is nil.
func get[T any](ctx context.Context, c *Client, right Right, name string,
	request func(context.Context, string, metav1.GetOptions) (*T, error),
) (*T, error) {
	return call(ctx, c, right, func(ctx context.Context) (*T, error) {
		object, err := request(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil //nolint:nilnil // Absence is an answer here, not a failure.
		}
		return object, err
	})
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

// Services lists a namespace's Services.
func (c *Client) Services(ctx context.Context, namespace string) ([]corev1.Service, error) {
	list, err := call(ctx, c, listServices, func(ctx context.Context) (*corev1.ServiceList, error) {
		return c.core.Services(namespace).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
