// Package console is the server's web console: pages from html/template, kept up to date over server-sent events.
//
// It is only a client of the API. Every call carries the visitor's token, so the server's gate decides what a
// visitor may see and do, and the console stores nothing.
package console

import (
	"context"
	"embed"
	"net/http"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

//go:embed templates static
var files embed.FS

// Options configure New.
type Options struct {
	// Dev says that the server asks for no tokens.
	Dev bool
	Log logrus.FieldLogger
}

// A Route is an address that needs a token. Only signing in and out, and the static files, need none.
type Route struct {
	// Method and Pattern are as for http.ServeMux. The wildcards are {cluster}, {node}, {action} and {rollout}.
	Method, Pattern string
	// Role is the least that a token needs.
	Role sluicev1.Role
	// Stream says that a successful answer has no end.
	Stream bool

	handle handler
}

// A handler makes the calls behind one route.
type handler func(*console, context.Context, *visit) (*page, error)

const (
	read  = sluicev1.Role_ROLE_READ
	write = sluicev1.Role_ROLE_WRITE
	admin = sluicev1.Role_ROLE_ADMIN
)

// Routes lists every route that needs a token.
func Routes() []Route {
	var routes []Route
	screen := func(pattern string, role sluicev1.Role, show handler) {
		routes = append(routes,
			Route{Method: http.MethodGet, Pattern: pattern, Role: role, handle: show},
			Route{Method: http.MethodGet, Pattern: livePrefix + pattern, Role: role, Stream: true, handle: show})
	}
	control := func(pattern string, do handler) {
		routes = append(routes, Route{Method: http.MethodPost, Pattern: pattern, Role: write, handle: do})
	}
	// What a visitor is asked to confirm must not change under their eyes, so it has no stream.
	confirmed := func(pattern string, ask, do handler) {
		routes = append(routes, Route{Method: http.MethodGet, Pattern: pattern, Role: write, handle: ask})
		control(pattern, do)
	}

	screen("/{$}", read, (*console).showOverview)
	screen("/clusters", read, (*console).showClusters)
	screen("/clusters/{cluster}", read, (*console).showCluster)
	screen("/actions", read, (*console).showActions)
	screen("/actions/{action}", read, (*console).showAction)
	screen("/rollouts", read, (*console).showRollouts)
	screen("/rollouts/{rollout}", read, (*console).showRollout)
	screen("/webhooks", admin, (*console).showWebhooks)

	confirmed("/clusters/{cluster}/nodes/{node}/drain", (*console).planDrain, (*console).drain)
	confirmed("/clusters/{cluster}/nodes/{node}/uncordon", (*console).askUncordon, (*console).uncordon)
	confirmed("/rollouts/new", (*console).planRollout, (*console).startRollout)
	confirmed("/stop", (*console).askStop, (*console).stop)

	control("/pause", (*console).pause)
	control("/resume", (*console).resume)
	control("/clusters/{cluster}/pause", (*console).pause)
	control("/clusters/{cluster}/resume", (*console).resume)
	control("/actions/{action}/cancel", (*console).cancelAction)
	control("/rollouts/{rollout}/pause", (*console).pauseRollout)
	control("/rollouts/{rollout}/resume", (*console).resumeRollout)
	control("/rollouts/{rollout}/abort", (*console).abortRollout)
	return routes
}

type console struct {
	Options
	templates templates

	admin    sluicev1.AdminServiceClient
	fleet    sluicev1.FleetServiceClient
	operator sluicev1.OperatorServiceClient
	rollouts sluicev1.RolloutServiceClient
	webhooks sluicev1.WebhookServiceClient
}

// New returns the console. It makes every call through conn, with the visitor's token. Refusing writes from
// other origins is up to the caller.
func New(conn grpc.ClientConnInterface, o Options) http.Handler {
	c := &console{
		Options:   o,
		templates: parseTemplates(),
		admin:     sluicev1.NewAdminServiceClient(conn),
		fleet:     sluicev1.NewFleetServiceClient(conn),
		operator:  sluicev1.NewOperatorServiceClient(conn),
		rollouts:  sluicev1.NewRolloutServiceClient(conn),
		webhooks:  sluicev1.NewWebhookServiceClient(conn),
	}
	mux := http.NewServeMux()
	for _, route := range Routes() {
		mux.Handle(route.Method+" "+route.Pattern, c.serve(route))
	}
	mux.Handle("GET /", c.serve(Route{Role: read, handle: (*console).noSuchPage}))
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /sign-in", http.RedirectHandler("/", http.StatusSeeOther))
	mux.HandleFunc("POST /sign-in", c.signIn)
	mux.HandleFunc("POST /sign-out", signOut)
	return guarded(mux)
}

const (
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
	maxFormBytes = 64 << 10
)

func guarded(next http.Handler) http.Handler {
	return http.MaxBytesHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		// With no-referrer, browsers would send "Origin: null" with the console's own forms.
		w.Header().Set("Referrer-Policy", "same-origin")
		next.ServeHTTP(w, r)
	}), maxFormBytes)
}
