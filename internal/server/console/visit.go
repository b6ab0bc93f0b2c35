package console

import (
	"context"
	"net/http"
	"net/url"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// loadTimeout allows for the plan of a rollout over many clusters.
const loadTimeout = 2 * time.Minute

// A visit is one request. For a stream it lasts through many renderings of the same page.
type visit struct {
	*http.Request
	route Route
	// form is the query of a GET, or the body of a POST.
	form    url.Values
	caller  *sluicev1.Token
	cluster *sluicev1.Cluster // The one in the path, if any.
	nodes   nodeListing
}

// A page is a handler's answer: something to render, or somewhere to go.
type page struct {
	template string
	Title    string
	// Section is the path of the link to mark in the navigation.
	Section string
	Data    any
	// Problem is shown in the page, and sets the HTTP status. It lets the visitor correct what they typed.
	Problem error
	// refresh is how often a stream renders the page again. Zero: it has no stream.
	refresh time.Duration

	redirect, notice string
}

func seeOther(path, notice string) *page { return &page{redirect: path, notice: notice} }

func (c *console) serve(route Route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Request: r, route: route}
		p, err := c.load(r.Context(), v)
		switch {
		case err != nil:
			c.fail(w, v, err)
		case p.redirect != "":
			leaveNotice(w, r, p.notice)
			http.Redirect(w, r, p.redirect, http.StatusSeeOther)
		case route.Stream && p.Problem == nil:
			c.stream(w, v, p)
		default:
			c.send(w, v, p)
		}
	}
}

// load makes a route's calls with the visitor's token.
func (c *console) load(ctx context.Context, v *visit) (_ *page, err error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	if ctx, v.caller, err = c.identify(ctx, secretOf(v.Request)); err != nil {
		return nil, err
	}
	// The gate would refuse the write itself. This also keeps a token from the pages that lead up to one.
	if v.caller.GetRole() < v.route.Role {
		return nil, status.Errorf(codes.PermissionDenied, "this needs a token with the role %s, and yours has the role %s",
			words.Word(v.route.Role), words.Word(v.caller.GetRole()))
	}
	if v.form, err = readForm(v.Request); err != nil {
		return nil, err
	}
	// Forms post to the page's own path. A "name" with a slash in it could make that another control's.
	if name := v.PathValue("node"); name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, invalid("%q is not the name of a node", name)
	}
	if name := v.PathValue("cluster"); name != "" {
		response, err := c.fleet.GetCluster(ctx, &sluicev1.GetClusterRequest{Name: name})
		if err != nil {
			return nil, err
		}
		v.cluster = response.GetCluster()
	}
	return v.route.handle(c, ctx, v)
}

// identify asks the server whose token this is, and returns a context whose calls carry it.
func (c *console) identify(ctx context.Context, secret string) (context.Context, *sluicev1.Token, error) {
	if !c.Dev {
		if !plausible(secret) {
			return ctx, nil, status.Error(codes.Unauthenticated, "no token")
		}
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+secret)
	}
	response, err := c.fleet.GetCaller(ctx, &sluicev1.GetCallerRequest{})
	return ctx, response.GetToken(), err
}

func readForm(r *http.Request) (url.Values, error) {
	if err := r.ParseForm(); err != nil {
		return nil, invalid("the request cannot be read: %v", err)
	}
	form := r.Form
	if r.Method == http.MethodPost {
		form = r.PostForm
	}
	// gRPC would report such text as a fault of its own.
	if !utf8.ValidString(r.URL.Path) {
		return nil, invalid("the address is not UTF-8")
	}
	for name := range form {
		if !utf8.ValidString(form.Get(name)) {
			return nil, invalid("%q is not UTF-8", name)
		}
	}
	return form, nil
}
