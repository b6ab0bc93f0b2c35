package console

import (
	"context"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// failure is how the console answers an error of the API, and the heading that it shows.
type failure struct {
	status  int
	heading string
}

func failureOf(err error) failure {
	switch status.Code(err) {
	case codes.OK:
		return failure{status: http.StatusOK}
	case codes.InvalidArgument, codes.OutOfRange:
		return failure{http.StatusBadRequest, "That request is not valid"}
	case codes.Unauthenticated:
		return failure{http.StatusUnauthorized, "Sign in"}
	case codes.PermissionDenied:
		return failure{http.StatusForbidden, "Your token does not allow this"}
	case codes.NotFound:
		return failure{http.StatusNotFound, "Not found"}
	case codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted:
		return failure{http.StatusConflict, "That cannot be done now"}
	case codes.ResourceExhausted:
		return failure{http.StatusTooManyRequests, "A limit has been reached"}
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return failure{http.StatusServiceUnavailable, "The server cannot answer now"}
	default:
		return failure{http.StatusInternalServerError, "Something went wrong"}
	}
}

// correctable reports whether other input, or the same a little later, may succeed. The visitor's form is then kept.
func correctable(err error) bool {
	code := status.Code(err)
	return code == codes.InvalidArgument || code == codes.FailedPrecondition || code == codes.NotFound
}

type errorData struct {
	// Retry is the page's own address, if loading it again may help.
	Retry string
	// Uncertain says that a write may have gone through all the same.
	Uncertain bool
}

func (c *console) fail(w http.ResponseWriter, v *visit, err error) {
	if status.Code(err) == codes.Unauthenticated {
		c.askForToken(w, v, err)
		return
	}
	f, data := failureOf(err), errorData{}
	if v.Method == http.MethodPost {
		data.Uncertain = f.status >= http.StatusInternalServerError
	} else if f.status >= http.StatusTooManyRequests {
		data.Retry = localPath(v.URL.RequestURI())
	}
	c.send(w, v, &page{template: "error", Title: f.heading, Problem: err, Data: data})
}

func (*console) noSuchPage(context.Context, *visit) (*page, error) {
	return nil, status.Error(codes.NotFound, "the console has no page at this address")
}
