// Package gateway is the JSON API. It turns each request into a gRPC call, so tokens, roles and limits are checked where
// they are for any other call. routes.yaml has the routes, and "make generate" writes sluicev1 and the OpenAPI file from it.
package gateway

import (
	"context"
	_ "embed" // For the OpenAPI file.
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/emptypb"

	generated "github.com/sluice/sluice/internal/server/gateway/sluicev1"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const openAPIPath = "/openapi.json"

//go:embed sluice.swagger.json
var openAPI []byte

// encoding writes false, zero and empty lists too, as the CLI does, so that a script can read any of them without a default.
var encoding = protojson.MarshalOptions{EmitDefaultValues: true}

// Serves reports whether a request is for the gateway.
func Serves(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path+"/", "/v1/") || r.URL.Path == openAPIPath
}

type gateway struct {
	mux   *runtime.ServeMux
	fleet sluicev1.FleetServiceClient
	// routes is by method and path, as in "GET /v1/actions/{id}".
	routes map[string]Route
}

// New returns the JSON API. It makes every call through conn, with the request's Authorization header.
// Whoever serves it must limit the size of bodies, with http.MaxBytesHandler.
func New(ctx context.Context, conn grpc.ClientConnInterface) (http.Handler, error) {
	routes, err := Routes()
	if err != nil {
		return nil, err
	}
	conn = earlyErrors{conn}
	g := &gateway{fleet: sluicev1.NewFleetServiceClient(conn), routes: map[string]Route{}}
	for _, route := range routes {
		g.routes[route.String()] = route
	}
	noHeader := func(string) (string, bool) { return "", false }
	g.mux = runtime.NewServeMux(
		runtime.WithMiddlewares(g.checked),
		runtime.WithMarshalerOption(runtime.MIMEWildcard, marshaler{&runtime.JSONPb{MarshalOptions: encoding}}),
		runtime.WithErrorHandler(handleError),
		runtime.WithRoutingErrorHandler(handleNoRoute),
		// Authorization is always passed on. Nothing else is, and so no cookie.
		runtime.WithIncomingHeaderMatcher(noHeader),
		runtime.WithOutgoingHeaderMatcher(noHeader),
		// Without this, a POST that is labelled as a form, as those of "curl -d" are, could turn into a GET.
		runtime.WithDisablePathLengthFallback(),
		// An escaped slash or colon in an id must not choose another route.
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptSlash),
		// net/http knows whether the client understands chunks.
		runtime.WithDisableChunkedEncoding(),
	)
	return g, errors.Join(
		generated.RegisterOperatorServiceHandlerClient(ctx, g.mux, sluicev1.NewOperatorServiceClient(conn)),
		generated.RegisterFleetServiceHandlerClient(ctx, g.mux, g.fleet),
		generated.RegisterRolloutServiceHandlerClient(ctx, g.mux, sluicev1.NewRolloutServiceClient(conn)),
		generated.RegisterAdminServiceHandlerClient(ctx, g.mux, sluicev1.NewAdminServiceClient(conn)),
		generated.RegisterWebhookServiceHandlerClient(ctx, g.mux, sluicev1.NewWebhookServiceClient(conn)),
	)
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if r.URL.Path == openAPIPath && r.Method == http.MethodGet {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(openAPI)
		return
	}
	g.mux.ServeHTTP(w, r)
}

// checked runs before each generated handler, which by itself would ignore what it does not understand.
func (g *gateway) checked(next runtime.HandlerFunc) runtime.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request, inPath map[string]string) {
		pattern, _ := runtime.HTTPPattern(r.Context())
		route := g.routes[r.Method+" "+strings.ReplaceAll(pattern.String(), "=*}", "}")]
		if err := g.check(route, r, inPath); err != nil {
			WriteError(w, err)
			return
		}
		if route.RPC.IsStreamingServer() {
			// nginx would otherwise hold lines back until its buffer is full.
			w.Header().Set("X-Accel-Buffering", "no")
		}
		next(quietWriter{w}, r, inPath)
	}
}

// quietWriter hides a client's hanging up from grpc-gateway, which would print it to standard error, past the server's log.
// The call still ends, because net/http cancels the request's context.
type quietWriter struct{ http.ResponseWriter }

func (w quietWriter) Write(data []byte) (int, error) {
	_, _ = w.ResponseWriter.Write(data)
	return len(data), nil
}

func (w quietWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

type marshaler struct{ *runtime.JSONPb }

func (marshaler) StreamContentType(any) string { return "application/x-ndjson" }

// earlyErrors makes a watch that is refused look like any other call that is refused. The generated handlers ask for a
// stream's header first. gRPC reports no error there, and they would go on to write the error as a line of the stream.
type earlyErrors struct{ grpc.ClientConnInterface }

func (c earlyErrors) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, options...)
	return earlyErrorStream{stream}, err
}

type earlyErrorStream struct{ grpc.ClientStream }

func (s earlyErrorStream) Header() (metadata.MD, error) {
	header, err := s.ClientStream.Header()
	if header != nil || err != nil {
		return header, err
	}
	// With no header, the stream has ended, and this returns how.
	if err := s.RecvMsg(&emptypb.Empty{}); !errors.Is(err, io.EOF) {
		return nil, err
	}
	return metadata.MD{}, nil
}
