package console

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// TokenCookie names the cookie that holds the visitor's token, escaped as in a query.
	TokenCookie = "sluice_token" //nolint:gosec // It is a name.
	// noticeCookie carries a control's result to the next page. In a URL, a link could claim that something was done.
	noticeCookie = "sluice_notice"

	maxSecretBytes = 1024
	noticeSeconds  = 30
)

// plausible reports whether a secret can be sent as a header, and kept in a cookie.
func plausible(secret string) bool {
	return secret != "" && len(secret) <= maxSecretBytes && !strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' })
}

func secretOf(r *http.Request) string { return cookieValue(r, TokenCookie) }

func cookieValue(r *http.Request, name string) string {
	cookie, err := r.Cookie(name)
	if err != nil {
		return ""
	}
	value, _ := url.QueryUnescape(cookie.Value) // What the console did not write counts as empty.
	return value
}

// setCookie takes seconds as Cookie.MaxAge does: zero lasts until the browser closes, and less deletes the cookie.
func setCookie(w http.ResponseWriter, r *http.Request, name, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // Browsers drop a Secure cookie that comes without TLS.
		Name: name, Value: url.QueryEscape(value), Path: "/", MaxAge: seconds, HttpOnly: true,
		// Strict would ask for the token again after each link from a chat or an alert. No GET changes anything.
		SameSite: http.SameSiteLaxMode,
		// A form's Origin shows TLS even behind a proxy that does not say so.
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

type signInData struct{ Next, Why string }

func (c *console) signIn(w http.ResponseWriter, r *http.Request) {
	secret, next := strings.TrimSpace(r.PostFormValue("token")), localPath(r.PostFormValue("next"))
	_, token, err := c.identify(r.Context(), secret)
	if err != nil {
		why := status.Convert(err).Message()
		switch status.Code(err) {
		case codes.Unauthenticated:
			why = "That token is unknown, expired or revoked."
		case codes.PermissionDenied:
			why = "That is an agent's token. Use one with the role read, write or admin."
		default:
		}
		c.sendSignIn(w, &visit{Request: r}, err, signInData{next, why})
		return
	}
	seconds := 0
	if end := token.GetExpireTime(); end != nil {
		seconds = max(int(time.Until(end.AsTime()).Seconds()), 1)
	}
	if !c.Dev {
		setCookie(w, r, TokenCookie, secret, seconds)
	}
	http.Redirect(w, r, next, http.StatusSeeOther) //nolint:gosec // localPath has checked it.
}

func signOut(w http.ResponseWriter, r *http.Request) {
	setCookie(w, r, TokenCookie, "", -1)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// askForToken answers in place of the page that was asked for, so that its address survives.
func (c *console) askForToken(w http.ResponseWriter, v *visit, err error) {
	data := signInData{Next: localPath(v.URL.RequestURI())}
	if secretOf(v.Request) != "" {
		data.Why = "Your token has expired or was revoked."
	}
	if v.Method == http.MethodPost {
		data = signInData{Next: "/", Why: "Nothing was changed, because you are no longer signed in."}
	}
	c.sendSignIn(w, &visit{Request: v.Request}, err, data)
}

func (c *console) sendSignIn(w http.ResponseWriter, v *visit, err error, data signInData) {
	w.Header().Set("WWW-Authenticate", `Cookie realm="sluice"`)
	c.send(w, v, &page{template: "signin", Title: "Sign in", Problem: err, Data: data})
}

// localPath returns target if it stays on this server, and otherwise the first page. Browsers read a backslash
// as a slash, and drop tabs and line breaks.
func localPath(target string) string {
	if !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") ||
		strings.ContainsFunc(target, func(r rune) bool { return r == '\\' || r < ' ' }) {
		return "/"
	}
	return target
}

func leaveNotice(w http.ResponseWriter, r *http.Request, notice string) {
	if notice != "" {
		setCookie(w, r, noticeCookie, notice, noticeSeconds)
	}
}

func takeNotice(w http.ResponseWriter, r *http.Request) string {
	notice := cookieValue(r, noticeCookie)
	if notice == "" || r.Method != http.MethodGet {
		return ""
	}
	setCookie(w, r, noticeCookie, "", -1)
	return notice
}
