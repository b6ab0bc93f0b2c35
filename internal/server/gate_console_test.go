package server

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"

	"github.com/sluice/sluice/internal/server/console"
)

// consoleAttempt is an attempt at one of the console's routes, and at the stream of the same page.
type consoleAttempt struct {
	route, form, roles string
	outsider           codes.Code
	// needsAgent says that a rightful request would wait for one. The browser tests have an agent.
	needsAgent bool
}

const (
	nodeForm    = "uid=1&request_id=key"
	rolloutForm = "clusters=victim&selector=all&mode=reboot&request_id=key&nodes=digest"
)

// consoleAttempts are in an order in which each can succeed.
var consoleAttempts = []consoleAttempt{
	{"GET /{$}", "", operators, codes.OK, false},
	{"GET /clusters", "", operators, codes.OK, false},
	{"GET /clusters/{cluster}", "", operators, denied, true},
	{"GET /actions", "", operators, codes.OK, false},
	{"GET /actions", "cluster=victim", operators, denied, false},
	{"GET /actions/{action}", "", operators, hidden, false},
	{"GET /rollouts", "", operators, codes.OK, false},
	{"GET /rollouts/{rollout}", "", operators, hidden, false},
	{"GET /webhooks", "", "admin", codes.OK, false},

	{"GET /clusters/{cluster}/nodes/{node}/drain", "", writing, denied, true},
	{"POST /clusters/{cluster}/nodes/{node}/drain", nodeForm + "1", writing, denied, false},
	{"GET /clusters/{cluster}/nodes/{node}/uncordon", "uid=1", writing, denied, false},
	{"POST /clusters/{cluster}/nodes/{node}/uncordon", nodeForm + "2", writing, denied, false},
	{"POST /actions/{action}/cancel", "", writing, hidden, false},

	{"GET /rollouts/new", rolloutForm, writing, denied, true},
	{"POST /rollouts/new", rolloutForm, writing, denied, true},
	{"POST /rollouts/{rollout}/pause", "", writing, hidden, false},
	{"POST /rollouts/{rollout}/resume", "", writing, hidden, false},
	{"POST /rollouts/{rollout}/abort", "", writing, hidden, false},

	{"POST /clusters/{cluster}/pause", "", writing, denied, false},
	{"POST /clusters/{cluster}/resume", "", writing, denied, false},
	{"GET /stop", "", writing, codes.OK, false},
	{"POST /stop", "", writing, codes.OK, false},
	{"POST /pause", "", writing, codes.OK, false},
	{"POST /resume", "", writing, codes.OK, false},
}

func (a consoleAttempt) isFor(route console.Route) bool {
	return a.route == route.Method+" "+strings.TrimPrefix(route.Pattern, "/live")
}

// inConsole makes a request with the token of ctx in the console's cookie.
func (v *victim) inConsole(ctx context.Context, server string, route console.Route, form string) *http.Request {
	v.t.Helper()
	target := server + strings.NewReplacer("{$}", "", "{cluster}", "victim", "{node}", "n3", "{action}", v.action, "{rollout}", v.rolloutID).Replace(route.Pattern)
	if route.Method == http.MethodGet {
		target, form = target+"?"+form, ""
	}
	request, err := http.NewRequest(route.Method, target, strings.NewReader(form))
	check(v.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if header := authorizationOf(ctx); header != nil {
		request.AddCookie(&http.Cookie{Name: console.TokenCookie, Value: url.QueryEscape(strings.TrimPrefix(strings.Join(header, ","), "Bearer "))})
	}
	return request
}

// visit returns a page, or a stream's first event. The redirect that follows a write counts as 200.
func visit(t *testing.T, request *http.Request) (code int, content string) {
	t.Helper()
	response, err := oneShot.RoundTrip(request)
	check(t, err)
	defer response.Body.Close()
	if request.Method == http.MethodPost && response.StatusCode == http.StatusSeeOther {
		return http.StatusOK, response.Header.Get("Location")
	}
	if response.Header.Get("Content-Type") == "text/event-stream" {
		for lines := bufio.NewReader(response.Body); !strings.HasPrefix(content, "data:"); {
			content, err = lines.ReadString('\n')
			check(t, err)
		}
		return response.StatusCode, content
	}
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(body)
}

func TestEveryConsoleRouteAgainstEveryWrongToken(t *testing.T) {
	t.Parallel()
	v := newVictim(t, "")
	server, before := v.serveWeb(), v.state()
	for _, route := range console.Routes() {
		if !slices.ContainsFunc(consoleAttempts, func(a consoleAttempt) bool { return a.isFor(route) }) {
			t.Errorf("%s %s is not in this test's table", route.Method, route.Pattern)
		}
	}
	forEach := func(try func(console.Route, consoleAttempt)) {
		for _, a := range consoleAttempts {
			for _, route := range console.Routes() {
				if a.isFor(route) {
					try(route, a)
				}
			}
		}
	}
	forEach(func(route console.Route, a consoleAttempt) {
		v.withWrongTokens(a.roles, a.outsider, func(who string, ctx context.Context, want codes.Code) {
			request := v.inConsole(ctx, server, route, a.form)
			code, content := visit(t, request)
			if code != runtime.HTTPStatusFromCode(want) {
				t.Errorf("%s %s with %s token: got %d, want %v", route.Method, request.URL, who, code, want)
			}
			// A page may repeat what the request named, and which clusters the visitor's own token is for.
			known := request.URL.Path + a.form
			if strings.HasPrefix(who, "the cluster's") {
				known += "victim"
			}
			for _, secret := range []string{"victim", v.action[:8], v.rolloutID[:8]} {
				if strings.Contains(content, secret) && !strings.Contains(known, secret) {
					t.Errorf("%s %s with %s token shows %s", route.Method, request.URL, who, secret)
				}
			}
		})
		if route.Method == http.MethodPost {
			forged := v.inConsole(v.root(), server, route, a.form)
			forged.Header.Set("Sec-Fetch-Site", "cross-site")
			if code, _ := visit(t, forged); code != http.StatusForbidden {
				t.Errorf("POST %s from another site: got %d", forged.URL, code)
			}
		}
		if after := v.state(); after != before {
			t.Fatalf("%s changed the victim from\n%s\nto\n%s", a.route, before, after)
		}
	})
	forEach(func(route console.Route, a consoleAttempt) {
		if a.needsAgent {
			return
		}
		if code, _ := visit(t, v.inConsole(v.insiders[strings.Fields(a.roles)[0]], server, route, a.form)); code != http.StatusOK {
			t.Errorf("%s %s with a rightful token: got %d", route.Method, route.Pattern, code)
		}
	})

	// The cookie that opens the console does not open the JSON API.
	fails(t, errorOf(firstLine(t, v.inConsole(v.root(), server, console.Route{Method: http.MethodGet, Pattern: "/v1/clusters"}, ""))), codes.Unauthenticated, "no token")
}
