package queue

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/base/spec"
)

// Kind is why a request was refused.
type Kind int

// The kinds of RefusalError.
const (
	Invalid    Kind = iota + 1 // The request is malformed.
	NotFound                   // What it names does not exist.
	Exists                     // Its name or key is taken.
	Conflict                   // The present state forbids it.
	Denied                     // The caller may not.
	Exhausted                  // A limit is reached.
	OutOfRange                 // Its revision is not in the history.
)

// RefusalError is an error whose text is meant for the caller. Any other error is
// a fault of the backend, and its text is for the log.
type RefusalError struct {
	Kind    Kind
	Message string
}

func (r *RefusalError) Error() string { return r.Message }

// Refuse returns a *RefusalError.
func Refuse(kind Kind, format string, args ...any) error {
	return &RefusalError{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Refused reports whether err is a RefusalError of this kind.
func Refused(err error, kind Kind) bool {
	refusal, ok := errors.AsType[*RefusalError](err)
	return ok && refusal.Kind == kind
}

// NoAction is the answer for an action that does not exist, and so also for one that is not the caller's.
func NoAction(id string) error {
	return Refuse(NotFound, "action %q not found", spec.Clip(id, 80))
}

// NoCluster is the answer for a cluster that does not exist.
func NoCluster(name string) error {
	return Refuse(NotFound, "cluster %q not found", name)
}

// Faults of a Store that callers are told of by name, since only an operator can fix them.
var (
	ErrFull     = errors.New("the database is out of space")
	ErrReadOnly = errors.New("the database is read-only")
)
