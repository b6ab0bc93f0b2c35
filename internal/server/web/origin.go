package web

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/server/gateway"
)

// refuseCrossOriginWrites keeps another site's page from acting with the console's cookie or, under --dev, with nothing.
// Programs such as curl send neither Origin nor Sec-Fetch-Site, and pass.
func refuseCrossOriginWrites(next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	protection.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forbid(w, r, "this request came from another site's page, and cross-origin writes are refused")
	}))
	return protection.Handler(next)
}

// refuseForeignHosts stops DNS rebinding. A site can point its own name at 127.0.0.1, and a browser then counts
// its requests as same-origin. Only their Host header gives them away.
func refuseForeignHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if ip, _ := netip.ParseAddr(host); !ip.IsLoopback() && !strings.EqualFold(host, "localhost") {
			forbid(w, r, "with --dev the server has no tokens, so it answers only as localhost or a loopback address")
			return
		}
		next.ServeHTTP(w, r)
	})
}

func forbid(w http.ResponseWriter, r *http.Request, why string) {
	if gateway.Serves(r) {
		gateway.WriteError(w, status.Error(codes.PermissionDenied, why))
		return
	}
	http.Error(w, why, http.StatusForbidden)
}
