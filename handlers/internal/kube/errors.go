package kube

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice/sluice/handlers/internal/halt"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The API server gives these no code or cause of their own: a webhook may answer with any code.
var (
	deniedPattern     = regexp.MustCompile(`admission webhook "([^"]+)" denied the request|ValidatingAdmissionPolicy '([^']+)' .*denied request`)
	webhookOffPattern = regexp.MustCompile(`failed calling webhook "([^"]+)"`)
	rbacPattern       = regexp.MustCompile(`is forbidden: User ".*" cannot \w+ resource`)
)

// deniedBy names the admission webhook or policy that said no, if one did.
func deniedBy(err error) string {
	if match := deniedPattern.FindStringSubmatch(err.Error()); match != nil {
		return match[1] + match[2]
	}
	return ""
}

// unreachableWebhook names the admission webhook that the API server could not ask, if any.
func unreachableWebhook(err error) string {
	if match := webhookOffPattern.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}

func lacksRight(err error) bool {
	return apierrors.IsForbidden(err) && deniedBy(err) == "" && rbacPattern.MatchString(err.Error())
}

// rbacWarmUp is how long a refusal by RBAC is retried. An API server that has just started refuses
// everyone, in the same words, until it has read the roles.
const rbacWarmUp = 15 * time.Second

// A Denial times how long RBAC has been refusing the repeats of one request. The zero value is ready to use.
type Denial struct{ since time.Time }

// Lasts takes in whether the latest try was refused, and reports whether the right is to count as missing.
func (d *Denial) Lasts(refused bool) bool {
	if !refused {
		d.since = time.Time{}
		return false
	}
	d.since = cmp.Or(d.since, time.Now())
	return time.Since(d.since) >= rbacWarmUp
}

// IsForbidden reports whether a call ended on a refusal by RBAC.
func IsForbidden(err error) bool {
	stop, ok := errors.AsType[*halt.Error](err)
	return ok && stop.Reason == sluicev1.Reason_REASON_FORBIDDEN
}

// transient reports whether the same call may succeed later.
func transient(err error) bool {
	if _, final := errors.AsType[*halt.Error](err); final {
		return false
	}
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return true
	}
	switch code := status.Status().Code; code {
	case http.StatusConflict, http.StatusGone, http.StatusTooManyRequests, http.StatusRequestTimeout, http.StatusUnauthorized:
		return true
	case http.StatusForbidden:
		return deniedBy(err) == "" // See rbacWarmUp.
	default:
		return code >= http.StatusInternalServerError
	}
}

// explain turns the error that ended a call into the action's reason.
func explain(right Right, err error) error {
	if _, final := errors.AsType[*halt.Error](err); final {
		return err
	}
	switch {
	case lacksRight(err):
		return halt.Failed(sluicev1.Reason_REASON_FORBIDDEN,
			"not allowed to %s; for an agent, the chart's value %s=true grants that (%v)", right, right.Value, err)
	case deniedBy(err) != "" || unreachableWebhook(err) != "":
		return halt.Failed(sluicev1.Reason_REASON_WEBHOOK, "could not %s: %v", right, err)
	default:
		return halt.Failed(sluicev1.Reason_REASON_KUBERNETES_ERROR, "could not %s: %v", right, err)
	}
}
