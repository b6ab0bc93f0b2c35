package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// secret has the characters that a cookie cannot hold as they are. An admin token from a file may.
const secret = `s3cret";,\+%`

// rig is a console in front of an API with set answers. test/browser has the console in front of the real one.
type rig struct {
	http.Handler
	t *testing.T

	mu sync.Mutex
	// These are by method name. A method with no answer and no error answers with an empty message.
	answers  map[string]proto.Message
	errors   map[string]error
	requests map[string][]proto.Message
	during   map[string]func()
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, errors: map[string]error{}, requests: map[string][]proto.Message{}, answers: map[string]proto.Message{
		"GetCaller":  &v1.GetCallerResponse{Token: &v1.Token{Name: "on-call", Role: admin}},
		"GetCluster": &v1.GetClusterResponse{Cluster: &v1.Cluster{Name: "prod"}},
		"GetRollout": &v1.GetRolloutResponse{Rollout: &v1.Rollout{Spec: &v1.RolloutSpec{}}},
	}}
	r.Handler = New(r, Options{Log: logrus.New()})
	return r
}

func (r *rig) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if sent, _ := metadata.FromOutgoingContext(ctx); strings.Join(sent.Get("authorization"), ",") != "Bearer "+secret {
		return status.Error(codes.Unauthenticated, "the token is unknown")
	}
	name := path.Base(method)
	in, _ := request.(proto.Message)
	out, _ := response.(proto.Message)
	r.requests[name] = append(r.requests[name], in)
	if answer := r.answers[name]; answer != nil {
		proto.Merge(out, answer)
	}
	if during := r.during[name]; during != nil {
		during()
	}
	return cmp.Or(r.errors[name], ctx.Err())
}

func (*rig) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.New("the console opens no watch")
}

func (r *rig) answer(method string, answer proto.Message, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers[method], r.errors[method] = answer, err
}

func (r *rig) calls(method string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.requests[method])
}

// request is a GET, or a POST of the form if there is one.
func request(target, form string) *http.Request {
	if form == "" {
		return httptest.NewRequest(http.MethodGet, target, nil)
	}
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func signedIn(r *http.Request) *http.Request {
	r.AddCookie(&http.Cookie{Name: TokenCookie, Value: url.QueryEscape(secret)})
	return r
}

// want sends a request, and checks the status and some texts of the answer.
func (r *rig) want(request *http.Request, code int, texts ...string) *httptest.ResponseRecorder {
	r.t.Helper()
	w := httptest.NewRecorder()
	r.ServeHTTP(w, request)
	if w.Code != code {
		r.t.Errorf("%s %s: got %d, want %d:\n%s", request.Method, request.URL, w.Code, code, w.Body)
	}
	for _, text := range texts {
		if !strings.Contains(w.Body.String(), text) {
			r.t.Errorf("%s %s lacks %q:\n%s", request.Method, request.URL, text, w.Body)
		}
	}
	return w
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
