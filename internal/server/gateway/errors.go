package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
)

// maxMessageBytes matters for a message that quotes the request.
const maxMessageBytes = 2048

// WriteError answers with a gRPC status as JSON, under the HTTP status that goes with its code.
func WriteError(w http.ResponseWriter, err error) {
	code := runtime.HTTPStatusFromCode(status.Code(err))
	if special, ok := errors.AsType[*runtime.HTTPStatusError](err); ok {
		code, err = special.HTTPStatus, special.Err
	}
	switch code {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="sluice"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	body := status.Convert(err).Proto()
	body.Message = strings.ToValidUTF8(spec.Clip(body.GetMessage(), maxMessageBytes), "\uFFFD")
	// Only text that is not UTF-8 could make this fail.
	text, _ := encoding.Marshal(body)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	fmt.Fprintln(w, string(text)) //nolint:gosec // It is JSON, and labelled so.
}

func withHTTPStatus(code int, err error) error {
	return &runtime.HTTPStatusError{HTTPStatus: code, Err: err}
}

func handleError(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
	WriteError(w, err)
}

func handleNoRoute(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int) {
	// UNIMPLEMENTED is gRPC's answer to an unknown method. It tells a wrong route from an action that does not exist.
	WriteError(w, withHTTPStatus(code, status.Errorf(codes.Unimplemented, "there is no route %s %q; %s lists the routes", r.Method, r.URL.Path, openAPIPath)))
}
