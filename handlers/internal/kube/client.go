// Package kube is the handlers' only way to the API server. It retries what is transient for a bounded
// time, guards every write with a precondition, and returns what is final as an Error.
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

	"github.com/sluice/sluice/handlers/internal/wake"
)

// Client talks to one API server.
type Client struct {
	// A whole clientset would link every API group's client, and make the agent megabytes larger in memory.
	core       *coreclient.CoreV1Client
	apps       *appsclient.AppsV1Client
	policy     *policyclient.PolicyV1Client
	storage    *storageclient.StorageV1Client
	networking *networkingclient.NetworkingV1Client
	// retryTimeout bounds one call with all its retries.
	retryTimeout time.Duration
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
	return &Client{core: core, apps: apps, policy: policy, storage: storage, networking: networking, retryTimeout: defaultRetryTimeout}, nil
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

const defaultRetryTimeout = 2 * time.Minute

var errNoAnswer = errors.New("the API server did not answer in time")

// WithRetryTimeout returns a client whose calls give up on an outage after d.
func (c *Client) WithRetryTimeout(d time.Duration) *Client {
	other := *c
	other.retryTimeout = d
	return &other
}

func newBackoff() *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(2*time.Second),
		backoff.WithMaxElapsedTime(0),
	)
}

// Retry repeats work, which reads afresh what it writes, for as long as it returns a transient Error and
// the client's retry timeout has not run out. It interrupts no try that is under way.
func (c *Client) Retry(ctx context.Context, work func() error) error {
	giveUp, cancel := context.WithTimeout(ctx, c.retryTimeout)
	defer cancel()
	return retry(ctx, giveUp, work)
}

// call is Retry for one request, which it also cuts off at the retry timeout. The request may start that
// time anew by calling progressed, so that a long list is not taken for an outage.
func (c *Client) call(ctx context.Context, request func(ctx context.Context, progressed func()) error) error {
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(c.retryTimeout, cancel)
	defer timer.Stop()
	var answered error
	return retry(ctx, bounded, func() error {
		err := request(bounded, func() { timer.Reset(c.retryTimeout) })
		if cutOff, ok := errors.AsType[*Error](err); ok && bounded.Err() != nil {
			return cmp.Or(answered, classify(cutOff.Right, errNoAnswer))
		}
		answered = err
		return err
	})
}

func retry(ctx, giveUp context.Context, work func() error) error {
	var denial Denial
	for pause := newBackoff(); ; {
		err := work()
		failure, ok := errors.AsType[*Error](err)
		switch {
		case !ok || failure.Retried:
			return err
		case failure.Transient && !denial.Lasts(err) && wake.Sleep(giveUp, pause.NextBackOff()) == nil:
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			final := *failure
			final.Retried = true
			return &final
		}
	}
}
