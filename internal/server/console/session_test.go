package console

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

func signInRequest(token, next string) *http.Request {
	return request("/sign-in", url.Values{"token": {token}, "next": {next}}.Encode())
}

func TestTheCookieHoldsTheTokenUntilThatEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.answer("GetCaller", &v1.GetCallerResponse{Token: &v1.Token{Role: read, ExpireTime: timestamppb.New(time.Now().Add(time.Hour))}}, nil)
		cookie := r.want(signInRequest(" "+secret+"\n", "/"), http.StatusSeeOther).Result().Cookies()[0]
		equal(t, "HttpOnly", cookie.HttpOnly, true)
		equal(t, "SameSite", cookie.SameSite, http.SameSiteLaxMode)
		equal(t, "Max-Age", cookie.MaxAge, 3600)
		equal(t, "Secure, without TLS", cookie.Secure, false)

		next := request("/", "")
		next.AddCookie(cookie)
		equal(t, "whether the page has the token", strings.Contains(r.want(next, http.StatusOK).Body.String(), "s3cret"), false)
		equal(t, "Max-Age after signing out", r.want(request("/sign-out", "x"), http.StatusSeeOther).Result().Cookies()[0].MaxAge, -1)
	})
}

func TestTheCookieIsSecureWhereverTLSEnds(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*http.Request){
		"here":                     func(r *http.Request) { r.TLS = &tls.ConnectionState{} },
		"at a proxy that says so":  func(r *http.Request) { r.Header.Set("X-Forwarded-Proto", "https") },
		"at a proxy that does not": func(r *http.Request) { r.Header.Set("Origin", "https://example.com") },
	} {
		signIn := signInRequest(secret, "/")
		edit(signIn)
		equal(t, name, newRig(t).want(signIn, http.StatusSeeOther).Result().Cookies()[0].Secure, true)
	}
}

func TestAWrongTokenGetsTheFormAgainAndNoCookie(t *testing.T) {
	t.Parallel()
	for _, token := range []string{"", "wrong", "two words", "line\nbreak", "\xff", strings.Repeat("x", 2*maxFormBytes)} {
		w := newRig(t).want(signInRequest(token, "/"), http.StatusUnauthorized, `action="/sign-in"`)
		equal(t, "cookies", len(w.Result().Cookies()), 0)
	}
}

func TestSigningInLeadsOnlyToThisServer(t *testing.T) {
	t.Parallel()
	for next, want := range map[string]string{
		"/actions?state=stuck&selector=a%3Db": "/actions?state=stuck&selector=a%3Db",
		"":                                    "/",
		"https://example.com/":                "/",
		"//example.com":                       "/",
		`/\example.com`:                       "/",
		`/a/../\example.com`:                  "/",
		"/\t/example.com":                     "/",
		"/a/..//example.com":                  "/example.com",
		"javascript:alert(1)":                 "/",
	} {
		equal(t, next, newRig(t).want(signInRequest(secret, next), http.StatusSeeOther).Header().Get("Location"), want)
	}
}

func TestEveryRouteNeedsATokenAndItsRole(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.answer("GetCaller", &v1.GetCallerResponse{Token: &v1.Token{Role: read}}, nil)
	for _, route := range Routes() {
		target, form := strings.NewReplacer("{$}", "", "{", "", "}", "").Replace(route.Pattern), ""
		if route.Method == http.MethodPost {
			form = "x"
		}
		r.want(request(target, form), http.StatusUnauthorized, `action="/sign-in"`)
		if route.Method == http.MethodPost || route.Role != read {
			r.want(signedIn(request(target, form)), http.StatusForbidden, "yours has the role read")
		}
	}
	equal(t, "methods that were called", len(r.requests), 1)
}

func TestEveryAnswerHasTheSecurityHeaders(t *testing.T) {
	t.Parallel()
	for sent, code := range map[*http.Request]int{
		request("/", ""):                  http.StatusUnauthorized,
		signedIn(request("/", "")):        http.StatusOK,
		signedIn(request("/nowhere", "")): http.StatusNotFound,
		signedIn(request("/pause", "x")):  http.StatusSeeOther,
		request("/static/console.js", ""): http.StatusOK,
	} {
		header := newRig(t).want(sent, code).Header()
		policy := header.Get("Content-Security-Policy")
		for _, directive := range []string{"default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"} {
			equal(t, sent.URL.Path+" has "+directive, strings.Contains(policy, directive), true)
		}
		equal(t, "whether the policy allows inline code", strings.Contains(policy, "unsafe"), false)
		equal(t, "X-Content-Type-Options", header.Get("X-Content-Type-Options"), "nosniff")
		equal(t, "Cache-Control", header.Get("Cache-Control"), "no-store")
	}
}
