package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice/sluice/handlers/internal/model"
)

// Error is a request that the API server did not carry out.
type Error struct {
	Right Right
	Kind  model.AnswerKind
	// Webhook names the admission webhook or policy that refused, or is down.
	Webhook    string
	RetryAfter time.Duration
	// Transient is set if the same request may succeed later, and Retried if that has been tried in vain.
	Transient, Retried bool
	Err                error
}

func (e *Error) Error() string {
	if e.Kind == model.Forbidden {
		return fmt.Sprintf("not allowed to %s; for an agent, the chart's value %s=true grants that (%v)", e.Right, e.Right.Value, e.Err)
	}
	return fmt.Sprintf("could not %s: %v", e.Right, e.Err)
}

// Outdated returns the transient Error for work on a pod whose premise does not hold, or not yet.
func Outdated(why string) error {
	return &Error{Right: patchPods, Kind: model.Unavailable, Transient: true, Err: errors.New(why)}
}

// ErrPodChanged says that a pod or its Deployment is no longer as it was read.
var ErrPodChanged = Outdated("the pod or its Deployment has just changed")

// Is reports whether err is an Error of this kind.
func Is(err error, kind model.AnswerKind) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Kind == kind
}

// The API server gives these no code or cause of their own: a webhook may answer with any code.
var (
	deniedPattern     = regexp.MustCompile(`admission webhook "([^"]+)" denied the request|ValidatingAdmissionPolicy '([^']+)' .*denied request`)
	webhookOffPattern = regexp.MustCompile(`failed calling webhook "([^"]+)"`)
	rbacPattern       = regexp.MustCompile(`is forbidden: User ".*" cannot \w+ resource`)
)

// classify turns client-go's error, which may be nil, into an Error.
func classify(right Right, err error) error {
	if err == nil {
		return nil
	}
	e, text := &Error{Right: right, Kind: model.Unavailable, Transient: transient(err), Err: err}, err.Error()
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		e.RetryAfter = time.Duration(seconds) * time.Second
	}
	switch denied, off := deniedPattern.FindStringSubmatch(text), webhookOffPattern.FindStringSubmatch(text); {
	case denied != nil:
		e.Kind, e.Webhook, e.Transient = model.WebhookRefused, denied[1]+denied[2], e.Transient && !apierrors.IsForbidden(err)
	case off != nil:
		e.Kind, e.Webhook = model.WebhookDown, off[1]
	case apierrors.IsForbidden(err) && right.Optional():
		e.Kind, e.Transient = model.Forbidden, false
	case apierrors.IsForbidden(err) && rbacPattern.MatchString(text):
		e.Kind = model.Forbidden
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause),
		apierrors.IsInternalError(err) && strings.Contains(text, "more than one PodDisruptionBudget"),
		apierrors.IsForbidden(err) && strings.HasPrefix(text, "poddisruptionbudget"):
		e.Kind = model.PDBRefused
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		e.Kind = model.NamespaceTerminating
	}
	return e
}

func transient(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || status.Status().Code >= http.StatusInternalServerError || slices.Contains([]int32{
		http.StatusConflict, http.StatusGone, http.StatusTooManyRequests, http.StatusRequestTimeout, http.StatusUnauthorized, http.StatusForbidden,
	}, status.Status().Code)
}

// rbacWarmUp is how long a refusal by RBAC is retried. An API server that has just started refuses
// everyone, in the same words, until it has read the roles.
const rbacWarmUp = 15 * time.Second

// A Denial times how long RBAC has been refusing the repeats of one request. The zero value is ready to use.
type Denial struct{ since time.Time }

// Lasts takes in how the latest try ended, and reports whether the right is to count as missing.
func (d *Denial) Lasts(err error) bool {
	if !Is(err, model.Forbidden) {
		d.since = time.Time{}
		return false
	}
	d.since = cmp.Or(d.since, time.Now())
	return time.Since(d.since) >= rbacWarmUp
}
