package gateway

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const maxTestBody = 1 << 20

// rig is the gateway before a gRPC server that notes its calls. The real services are tried in package server.
type rig struct {
	t       *testing.T
	handler http.Handler
	calls   chan call
}

type call struct {
	rpc     protoreflect.Name
	request proto.Message
	headers metadata.MD
}

func answerEmpty(stream grpc.ServerStream) error { return stream.SendMsg(&emptypb.Empty{}) }

func start(t *testing.T, answer func(grpc.ServerStream) error) *rig {
	t.Helper()
	r := &rig{t: t, calls: make(chan call, 100)}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		name, _ := grpc.MethodFromServerStream(stream)
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
		rpc, _ := found.(protoreflect.MethodDescriptor)
		request := dynamicpb.NewMessage(rpc.Input())
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		headers, _ := metadata.FromIncomingContext(stream.Context())
		r.calls <- call{rpc.Name(), request, headers}
		return answer(stream)
	}))
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///test", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	check(t, err)
	t.Cleanup(func() { check(t, conn.Close()) })
	handler, err := New(t.Context(), conn)
	check(t, err)
	r.handler = http.MaxBytesHandler(handler, maxTestBody)
	return r
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func allRoutes(t *testing.T) []Route {
	t.Helper()
	routes, err := Routes()
	check(t, err)
	return routes
}

// request takes "METHOD TARGET BODY", and labels the body as "curl -d" does.
func request(line string) *http.Request {
	words := append(strings.SplitN(line, " ", 3), "")
	request := httptest.NewRequest(words[0], words[1], strings.NewReader(words[2]))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return request
}

func (r *rig) send(request *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	r.handler.ServeHTTP(response, request)
	return response
}

func (r *rig) fails(request *http.Request, code int, text string) http.Header {
	r.t.Helper()
	response := r.send(request)
	var body struct {
		Code    codes.Code
		Message string
	}
	err := json.Unmarshal(response.Body.Bytes(), &body)
	if err != nil || response.Code != code || body.Code == codes.OK || !strings.Contains(body.Message, text) ||
		response.Body.Len() > 2*maxMessageBytes || response.Header().Get("Content-Type") != "application/json" {
		r.t.Errorf("%s %s: got %d %.300s, want %d with %q", request.Method, request.URL, response.Code, response.Body, code, text)
	}
	return response.Header()
}

func example(route Route) string {
	return regexp.MustCompile(`{\w+}`).ReplaceAllString(route.String(), "x")
}

func TestEveryRPCButTheAgentsHasARoute(t *testing.T) {
	t.Parallel()
	routes := allRoutes(t)
	protoregistry.GlobalFiles.RangeFilesByPackage("sluice.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				rpc := service.Methods().Get(j)
				if routed := slices.ContainsFunc(routes, func(r Route) bool { return r.RPC == rpc }); routed == (service.Name() == "ActionService") {
					t.Errorf("%s has a route in routes.yaml: %v", rpc.FullName(), routed)
				}
			}
		}
		return true
	})
}

func TestEachRouteReachesItsRPCAndIsInTheOpenAPIFile(t *testing.T) {
	t.Parallel()
	r := start(t, answerEmpty)
	var file struct {
		Paths               map[string]map[string]struct{ OperationID string }
		Security            []map[string][]string
		SecurityDefinitions map[string]struct{ Name, In string }
	}
	check(t, json.Unmarshal(r.send(request("GET /openapi.json")).Body.Bytes(), &file))
	if len(file.Security) != 1 || file.Security[0]["bearer"] == nil || file.SecurityDefinitions["bearer"].Name != "Authorization" {
		t.Errorf("the file declares %v and %v", file.Security, file.SecurityDefinitions)
	}
	for _, route := range allRoutes(t) {
		if response := r.send(request(example(route))); response.Code != http.StatusOK {
			t.Errorf("%s: got %d %s", route, response.Code, response.Body)
		} else if got := (<-r.calls).rpc; got != route.RPC.Name() {
			t.Errorf("%s called %s", route, got)
		}
		if id := file.Paths[route.Path][strings.ToLower(route.Method)].OperationID; !strings.HasPrefix(id, string(route.RPC.Name())) {
			t.Errorf("the OpenAPI file has %s as %q", route, id)
		}
	}
}

func TestFieldsComeFromThePathTheQueryAndTheBody(t *testing.T) {
	t.Parallel()
	r := start(t, answerEmpty)
	for line, want := range map[string]string{
		`POST /v1/clusters/a/actions {"spec": {"nodeName": "n", "dry_run": true}, "ttl": "60s"}`: `{"cluster": "a", "spec": {"nodeName": "n", "dryRun": true}, "ttl": "60s"}`,

		`POST /v1/clusters/a/actions {"cluster": "a"}`:                          `{"cluster": "a"}`,
		`POST /v1/actions/x:cancel {}`:                                          `{"id": "x"}`,
		`POST /v1/rollouts/x%3Aabort%2F:pause`:                                  `{"id": "x:abort/"}`,
		`GET /v1/actions?cluster=&states=`:                                      `{}`,
		`GET /v1/actions?states=STATE_PENDING&states=STATE_RUNNING&page_size=2`: `{"states": ["STATE_PENDING", "STATE_RUNNING"], "pageSize": 2}`,
		`GET /v1/clusters/a/nodes?query.nodeSelector=b=c&query.removable=true`:  `{"cluster": "a", "query": {"nodeSelector": "b=c", "removable": true}}`,
		`GET /v1/clusters/a/actions:watch?afterRevision=9007199254740993`:       `{"cluster": "a", "afterRevision": "9007199254740993"}`,
		`DELETE /v1/clusters/a?force=true`:                                      `{"name": "a", "force": true}`,
	} {
		if response := r.send(request(line)); response.Code != http.StatusOK {
			t.Errorf("%s: got %d %s", line, response.Code, response.Body)
			continue
		}
		got := (<-r.calls).request
		wanted := got.ProtoReflect().New().Interface()
		check(t, protojson.Unmarshal([]byte(want), wanted))
		if !proto.Equal(got, wanted) {
			t.Errorf("%s: the call had %v, want %v", line, got, wanted)
		}
	}
}

func TestNothingInARequestIsIgnored(t *testing.T) {
	t.Parallel()
	r := start(t, answerEmpty)
	const create = "POST /v1/clusters/a/actions"
	for line, text := range map[string]string{
		create + ` {"spec": {"dryRunn": true}}`:                  `unknown field "dryRunn"`,
		create + ` {"dryRun": true, "spec": {}}`:                 `unknown field "dryRun"`,
		create + ` {"spec": {"drainNode": {"fallbak": 1}}}`:      `unknown field "fallbak"`,
		create + ` {"spec": {"drainNode": {"fallback": "NO"}}}`:  `"NO"`,
		create + ` {"spec": {"dryRun": "true"}}`:                 `dryRun`,
		create + ` {"spec": {"dryRun": true, "dryRun": false}}`:  `duplicate field "dryRun"`,
		create + ` {"spec": {"dryRun": true, "dry_run": false}}`: `duplicate field "dry_run"`,
		create + ` {"labels": {"k": "1", "k": "2"}}`:             `duplicate map key "k"`,
		create + ` {"spec": {}} {"spec": {"dryRun": true}}`:      `unexpected token {`,
		create + ` {"spec": {}}&dryRun=true`:                     `invalid value &`,
		create + ` {"spec": {}`:                                  `EOF`,
		create + ` _method=GET&dryRun=true`:                      `body: `,
		create + ` null`:                                         `null`,
		create + " {\"requestId\": \"\xff\"}":                    `UTF-8`,
		create + ` {"` + strings.Repeat("é", 5000) + `": 1}`:     `unknown field "éé`,
		create + ` {"cluster": "b"}`:                             `cluster is "b", but the path says "a"`,
		create + `?dryRun=true {"spec": {}}`:                     `"dryRun"`,
		create + `?spec.dryRun=true {"spec": {}}`:                `"spec.dryRun"`,
		create + `?dryRun {"spec": {}}`:                          `"dryRun"`,
		create + `?dryRun=true;a=b {"spec": {}}`:                 `semicolon`,
		create + `?dryRun=%zz {"spec": {}}`:                      `%zz`,

		`POST /v1/actions/x:cancel {"id": "y"}`:       `id is "y", but the path says "x"`,
		`GET /v1/actions?state=STATE_FAILED`:          `"state": GET /v1/actions takes cluster, clusterSelector,`,
		`GET /v1/actions?states=FAILED`:               `"FAILED"`,
		`GET /v1/actions?cluster=a&cluster=b`:         `"cluster"`,
		`GET /v1/actions?cluster=&cluster=b`:          `"cluster"`,
		`GET /v1/actions?pageSize=1&page_size=2`:      `"page_size"`,
		`GET /v1/actions?cluster.name=a`:              `"cluster.name"`,
		`GET /v1/actions?cluster[a]=b`:                `"cluster[a]"`,
		`GET /v1/actions?cluster=%ff`:                 `UTF-8`,
		`GET /v1/actions/%ff`:                         `UTF-8`,
		`GET /v1/actions/x:watch?cluster=a`:           `target`,
		`GET /v1/clusters/a/actions?cluster=b`:        `"cluster": it is given in the path`,
		`GET /v1/clusters/a/nodes?removable=true`:     `takes query.nodeSelector, query.removable,`,
		`GET /v1/clusters/a/nodes?query.drain.x=true`: `"query.drain.x"`,
		`DELETE /v1/clusters/a?force`:                 `"force"`,
	} {
		r.fails(request(line), http.StatusBadRequest, text)
	}
	for _, route := range allRoutes(t) {
		r.fails(request(example(route)+"?dryRun=true"), http.StatusBadRequest, `"dryRun"`)
		inBody := "takes no body"
		if route.Method == http.MethodPost {
			inBody = `unknown field "dryRun"`
		}
		r.fails(request(example(route)+` {"dryRun": true}`), http.StatusBadRequest, inBody)
		overridden := request(example(route))
		overridden.Header.Set("X-HTTP-Method-Override", "GET")
		r.fails(overridden, http.StatusBadRequest, "X-HTTP-Method-Override")
	}
	r.fails(request("GET /v1/action"), http.StatusNotFound, `no route GET "/v1/action"`)
	r.fails(request("POST /v1/clusters/:pause"), http.StatusMethodNotAllowed, "no route")
	r.fails(request("POST /v1/actions cluster=a"), http.StatusMethodNotAllowed, "no route POST")
	r.fails(request("GET /v1/tasks:poll"), http.StatusMethodNotAllowed, "no route GET")
	if len(r.calls) > 0 {
		t.Errorf("a request got through: %v", <-r.calls)
	}
}

func TestOnlyTheAuthorizationHeaderGivesCredentials(t *testing.T) {
	t.Parallel()
	r := start(t, answerEmpty)
	sent := request("GET /v1/caller")
	sent.Header = http.Header{"Authorization": {"Bearer good"}, "Cookie": {"token=other"}, "Grpc-Metadata-Authorization": {"Bearer other"}}
	r.send(sent)
	if got := (<-r.calls).headers; !slices.Equal(got["authorization"], []string{"Bearer good"}) || strings.Contains(fmt.Sprint(got), "other") {
		t.Errorf("the call had %v", got)
	}
}

func TestRefusalsOfCallsAndWatchesAreHTTPErrors(t *testing.T) {
	t.Parallel()
	for code, want := range map[codes.Code]struct {
		status        int
		header, value string
	}{
		codes.Unauthenticated:   {401, "WWW-Authenticate", `Bearer realm="sluice"`},
		codes.PermissionDenied:  {403, "WWW-Authenticate", ""},
		codes.NotFound:          {404, "Cache-Control", "no-store"},
		codes.OutOfRange:        {400, "Retry-After", ""},
		codes.ResourceExhausted: {429, "Retry-After", "1"},
		codes.Unavailable:       {503, "Retry-After", "1"},
	} {
		r := start(t, func(grpc.ServerStream) error { return status.Error(code, "the reason") })
		for _, route := range allRoutes(t) {
			if got := r.fails(request(example(route)), want.status, "the reason").Get(want.header); got != want.value {
				t.Errorf("%s: %v came with %s: %q", route, code, want.header, got)
			}
		}
	}
}

func TestLargeBodyIsReadOnlyForAValidToken(t *testing.T) {
	t.Parallel()
	r := start(t, func(stream grpc.ServerStream) error {
		if len(metadata.ValueFromIncomingContext(stream.Context(), "authorization")) == 0 {
			return status.Error(codes.Unauthenticated, "no token")
		}
		return answerEmpty(stream)
	})
	for _, length := range []int64{-1, maxAnonymousBytes + 1} {
		// Reading it would make the answer a 400.
		unread := httptest.NewRequest(http.MethodPost, "/v1/rollouts", iotest.ErrReader(io.ErrUnexpectedEOF))
		unread.ContentLength = length
		r.fails(unread, http.StatusUnauthorized, "no token")
	}
	padded := func(size int) *http.Request {
		sent := request("POST /v1/rollouts {}" + strings.Repeat(" ", size-2))
		sent.Header.Set("Authorization", "Bearer good")
		return sent
	}
	if response := r.send(padded(maxTestBody)); response.Code != http.StatusOK {
		t.Errorf("a body at the limit: got %d %s", response.Code, response.Body)
	}
	r.fails(padded(maxTestBody+1), http.StatusRequestEntityTooLarge, "1048576 bytes")
}

func TestWatchSendsEachLineAtOnceAndEndsWithItsError(t *testing.T) {
	t.Parallel()
	read := make(chan struct{})
	server := httptest.NewServer(start(t, func(stream grpc.ServerStream) error {
		_ = stream.SendMsg(&sluicev1.WatchActionsResponse{Action: &sluicev1.Action{Id: "two\nlines", Status: &sluicev1.Status{}}})
		<-read
		return status.Error(codes.Unavailable, "stopping")
	}).handler)
	defer server.Close()
	response, err := server.Client().Get(server.URL + "/v1/actions/x:watch")
	check(t, err)
	defer response.Body.Close()
	lines := bufio.NewReader(response.Body)
	first, err := lines.ReadString('\n')
	close(read)
	if err != nil || !strings.HasPrefix(first, `{"result":{"action":{"id":"two\nlines"`) || !strings.Contains(first, `"safeToPowerOff":false`) {
		t.Errorf("the first line is %s (%v)", first, err)
	}
	if rest, err := io.ReadAll(lines); err != nil || string(rest) != `{"error":{"code":14,"message":"stopping","details":[]}}`+"\n" {
		t.Errorf("the rest is %s (%v)", rest, err)
	}
	if got := response.Header.Get("Content-Type"); got != "application/x-ndjson" {
		t.Errorf("the Content-Type is %s", got)
	}
}

func TestOnlyTheServerLinksTheGateway(t *testing.T) {
	t.Parallel()
	for program, want := range map[string]bool{"sluice-server": true, "sluice-agent": false, "sluice": false} {
		linked, err := exec.Command("go", "list", "-deps", "../../../cmd/"+program).Output()
		check(t, err)
		for _, part := range []string{"grpc-gateway", "internal/server/gateway", "internal/server/console"} {
			if strings.Contains(string(linked), part) != want {
				t.Errorf("%s links %s: %v", program, part, !want)
			}
		}
	}
}
