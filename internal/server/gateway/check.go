package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxAnonymousBytes is the largest body that is read before its token has been checked. Most bodies are smaller,
// and so cost one call and not two.
const maxAnonymousBytes = 16 << 10

// check refuses a request if any part of it would be ignored. An ignored "dryRun" would be a real drain.
func (g *gateway) check(route Route, r *http.Request, inPath map[string]string) error {
	if r.Header.Get("X-HTTP-Method-Override") != "" {
		return invalid("the header X-HTTP-Method-Override is not supported: send the request with the method that you mean")
	}
	if !utf8.ValidString(r.URL.Path) {
		return invalid("the path is not valid UTF-8")
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("query: %v", err)
	}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if err := checkParameter(route, key, query[key], inPath); err != nil {
			return err
		}
	}
	if route.Method == http.MethodGet {
		// An empty filter is no filter, also for a field that is not a string, as in "?cluster=&states=".
		maps.DeleteFunc(query, func(_ string, values []string) bool { return slices.Equal(values, []string{""}) })
		r.URL.RawQuery = query.Encode()
	}
	if route.Method != http.MethodPost {
		if _, err := io.ReadFull(r.Body, make([]byte, 1)); !errors.Is(err, io.EOF) {
			return invalid("%s takes no body: put the fields in the query", route)
		}
		return nil
	}
	body, err := g.readBody(r)
	if err != nil {
		return err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return checkBody(route, body, inPath)
}

// checkParameter leaves the parsing of values, and the refusal of a repeated one, to the generated handler.
func checkParameter(route Route, key string, values []string, inPath map[string]string) error {
	if route.Method == http.MethodPost {
		return invalid("query parameter %q: %s takes its fields in a JSON body, and none in the query", key, route)
	}
	message := route.RPC.Input()
	for name := range strings.SplitSeq(key, ".") {
		var field protoreflect.FieldDescriptor
		if message != nil {
			field = cmp.Or(message.Fields().ByJSONName(name), message.Fields().ByTextName(name))
		}
		if field == nil {
			return invalid("unknown query parameter %q: %s takes %s", key, route, parameters(route, inPath))
		}
		if _, given := inPath[field.TextName()]; given && message == route.RPC.Input() {
			return invalid("query parameter %q: it is given in the path", key)
		}
		message = field.Message()
	}
	if !utf8.ValidString(strings.Join(values, " ")) {
		return invalid("query parameter %q: it is not valid UTF-8", key)
	}
	return nil
}

// parameters lists what a route's query may hold, down to the fields of its fields.
func parameters(route Route, inPath map[string]string) string {
	var names []string
	fields := route.RPC.Input().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if _, given := inPath[field.TextName()]; given || field.ContainingOneof() != nil {
			continue
		}
		if field.Message() == nil {
			names = append(names, field.JSONName())
			continue
		}
		for j := range field.Message().Fields().Len() {
			names = append(names, field.JSONName()+"."+field.Message().Fields().Get(j).JSONName())
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func (g *gateway) readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength < 0 || r.ContentLength > maxAnonymousBytes {
		ctx, err := runtime.AnnotateContext(r.Context(), g.mux, r, sluicev1.FleetService_GetCaller_FullMethodName)
		if err != nil {
			return nil, err
		}
		if _, err := g.fleet.GetCaller(ctx, &sluicev1.GetCallerRequest{}); err != nil {
			return nil, err
		}
	}
	body, err := io.ReadAll(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, withHTTPStatus(http.StatusRequestEntityTooLarge, invalid("body: it is larger than the limit of %d bytes", tooLarge.Limit))
	} else if err != nil {
		return nil, invalid("body: it did not arrive whole, or not in time")
	}
	return body, nil
}

func checkBody(route Route, body []byte, inPath map[string]string) error {
	if len(body) == 0 {
		return nil
	}
	request := dynamicpb.NewMessage(route.RPC.Input())
	// This refuses unknown and repeated fields, and anything after the object.
	if err := protojson.Unmarshal(body, request); err != nil {
		return invalid("body: %s", strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
	}
	for name, value := range inPath {
		field := request.Descriptor().Fields().ByTextName(name)
		if inBody := request.Get(field).String(); request.Has(field) && inBody != value {
			return invalid("body: %s is %q, but the path says %q", field.JSONName(), inBody, value)
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
