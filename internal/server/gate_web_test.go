package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/gateway"
	"github.com/sluice/sluice/internal/server/web"
)

var pathField = regexp.MustCompile(`{\w+}`)

// serveWeb adds the web listener, and returns its URL.
func (r *rig) serveWeb() string {
	r.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(r.t, err)
	conn, err := r.server.Dial()
	check(r.t, err)
	served := make(chan error, 1)
	go func() { served <- web.Serve(r.t.Context(), listener, conn, web.Options{Log: r.server.log}) }()
	r.t.Cleanup(func() {
		check(r.t, receive(r.t, served))
		check(r.t, conn.Close())
	})
	return "http://" + listener.Addr().String()
}

func authorizationOf(ctx context.Context) []string {
	headers, _ := metadata.FromOutgoingContext(ctx)
	return headers.Get("authorization")
}

// overHTTP puts a request's fields where the route wants them. It returns nil if the path needs one that is unset.
func overHTTP(t *testing.T, server string, route gateway.Route, message proto.Message) *http.Request {
	t.Helper()
	rest, complete := proto.Clone(message).ProtoReflect(), true
	target := pathField.ReplaceAllStringFunc(route.Path, func(name string) string {
		field := rest.Descriptor().Fields().ByTextName(strings.Trim(name, "{}"))
		defer rest.Clear(field)
		complete = complete && rest.Has(field)
		return rest.Get(field).String()
	})
	if !complete {
		return nil
	}
	body, err := protojson.Marshal(rest.Interface())
	check(t, err)
	if route.Method != http.MethodPost {
		query := url.Values{}
		for field, value := range rest.Range {
			query.Set(field.JSONName(), value.String())
		}
		target, body = target+"?"+query.Encode(), nil
	}
	request, err := http.NewRequest(route.Method, server+target, bytes.NewReader(body))
	check(t, err)
	return request
}

// oneShot stands in for http.DefaultTransport, whose connections are closed whenever any test stops an httptest server.
var oneShot = &http.Transport{DisableKeepAlives: true}

// firstLine returns a response, or a watch's first message, or else the error as gRPC would have given it.
func firstLine(t *testing.T, request *http.Request) (string, error) {
	t.Helper()
	response, err := oneShot.RoundTrip(request)
	check(t, err)
	defer response.Body.Close()
	line, _ := bufio.NewReader(response.Body).ReadString('\n')
	var refusal struct {
		Code    codes.Code
		Message string
	}
	if err := json.Unmarshal([]byte(line), &refusal); err != nil || runtime.HTTPStatusFromCode(refusal.Code) != response.StatusCode {
		return "", fmt.Errorf("%s with %q", response.Status, line)
	} else if refusal.Code != codes.OK {
		return "", status.Error(refusal.Code, refusal.Message)
	}
	return line, nil
}

func TestEveryHTTPRouteAgainstEveryWrongToken(t *testing.T) {
	t.Parallel()
	v := newVictim(t, "")
	server := v.serveWeb()
	routes, err := gateway.Routes()
	check(t, err)
	var entrances []entrance
	for _, route := range routes {
		entrances = append(entrances, entrance{
			name: route.String(), rpc: string(route.RPC.Name()),
			takes: func(message proto.Message) bool { return overHTTP(t, server, route, message) != nil },
			call: func(ctx context.Context, message proto.Message) (string, error) {
				request := overHTTP(t, server, route, message)
				request.Header["Authorization"] = authorizationOf(ctx)
				return firstLine(t, request)
			},
		})
	}
	v.tryEach(entrances)
}

func TestTheHTTPPageListsEveryRouteWithItsRole(t *testing.T) {
	t.Parallel()
	routes, err := gateway.Routes()
	check(t, err)
	var table strings.Builder
	for _, route := range routes {
		least := rules[fmt.Sprintf("/%s/%s", route.RPC.Parent().FullName(), route.RPC.Name())].roles[0]
		fmt.Fprintf(&table, "| `%s` | `%s` | `%s` |\n", route, route.RPC.Name(), spec.EnumName(least))
	}
	page, err := os.ReadFile("../../docs/http.md")
	check(t, err)
	if !strings.HasSuffix(string(page), "| --- |\n"+table.String()) {
		t.Errorf("docs/http.md must end with these rows:\n%s", &table)
	}
}
