// Package halt carries the reason that an action ends early from where it is found to where the final
// status is written.
package halt

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/nodelock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Error is a final state other than success. Its message is written for the action's sender.
type Error struct {
	State   sluicev1.State
	Reason  sluicev1.Reason
	Message string
}

func (e *Error) Error() string { return e.Message }

// ErrCanceled ends an action whose sender has canceled it.
var ErrCanceled = &Error{State: sluicev1.State_STATE_CANCELED, Message: "canceled"}

// Failed ends an action that could not be done.
func Failed(reason sluicev1.Reason, format string, args ...any) error {
	return &Error{State: sluicev1.State_STATE_FAILED, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Skipped ends an action that does not apply.
func Skipped(reason sluicev1.Reason, format string, args ...any) error {
	return &Error{State: sluicev1.State_STATE_SKIPPED, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Contain turns a panic into an error. The agent catches those of a handler's own goroutine; one in a
// goroutine that the handler started would end the process, and every other action with it.
func Contain(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = Failed(sluicev1.Reason_REASON_INTERNAL, "panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}

// From is the one place where an error becomes a final state.
func From(err error) *Error {
	if stop, ok := errors.AsType[*Error](err); ok {
		return stop
	}
	stop := &Error{State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_INTERNAL, Message: err.Error()}
	if request, ok := errors.AsType[*kube.Error](err); ok {
		stop.Reason = request.Kind.Reason()
	} else if _, ok := errors.AsType[*record.TooNewError](err); ok {
		stop.Reason = sluicev1.Reason_REASON_UNSUPPORTED
	} else if _, ok := errors.AsType[*nodelock.SupersededError](err); ok {
		stop.State, stop.Reason = sluicev1.State_STATE_CANCELED, sluicev1.Reason_REASON_SUPERSEDED
	} else if changed, ok := errors.AsType[*model.NodeChangedError](err); ok {
		stop.Reason = changed.Reason
		if stop.Reason != sluicev1.Reason_REASON_UNCORDONED {
			stop.State = sluicev1.State_STATE_SKIPPED
		}
	}
	return stop
}

// IsSkip reports whether err, which may be nil, ends an action as SKIPPED.
func IsSkip(err error) bool { return err != nil && From(err).State == sluicev1.State_STATE_SKIPPED }
