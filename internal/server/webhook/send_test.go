package webhook

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var loopback = Guard{Allowed: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}

// post returns what would be stored as the webhook's last error.
func post(ctx context.Context, client *http.Client, url string) string {
	defer client.CloseIdleConnections()
	if err := send(ctx, client, &Lease{URL: url, Secret: NewSecret()}, &Event{ID: "1", Data: &sluicev1.WebhookEventData{}}); err != nil {
		return describe(err)
	}
	return ""
}

func TestLoopbackIsDialedOnlyIfItIsAllowed(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer receiver.Close()
	byName := strings.Replace(receiver.URL, "127.0.0.1", "localhost", 1)
	for _, url := range []string{receiver.URL, byName} {
		if got := post(t.Context(), newClient(Guard{}), url+"/secret"); !strings.Contains(got, "not a public address") || strings.Contains(got, "secret") {
			t.Errorf("%s: got %q", url, got)
		}
	}
	if got := post(t.Context(), newClient(loopback), byName); got != "" || requests.Load() != 1 {
		t.Errorf("once it is allowed: got %q, and %d requests in all", got, requests.Load())
	}
}

// net/http never sends a request for loopback to a proxy, so this cannot be seen from outside.
func TestTheEnvironmentsProxyIsNotUsed(t *testing.T) {
	t.Parallel()
	if transport, ok := newClient(Guard{}).Transport.(*http.Transport); !ok || transport.Proxy != nil {
		t.Error("the client may use a proxy")
	}
}

func TestRetryAfterPausesTheWebhook(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.URL.Query().Get("after"))
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer receiver.Close()
	for header, want := range map[string]time.Duration{
		"90": 90 * time.Second, "86400": maxRetryAfter, "99999999999999999999": maxRetryAfter, "": 0, "-5": 0, "soon": 0,
	} {
		client, event := newClient(loopback), &Event{ID: "1", Data: &sluicev1.WebhookEventData{}}
		err := send(t.Context(), client, &Lease{URL: receiver.URL + "?after=" + header, Secret: NewSecret()}, event)
		client.CloseIdleConnections()
		// Another event was accepted in the same turn, so there is no other reason to pause.
		if got := judge(0, []result{{event, err}, {event: &Event{}}}); got.Pause != want || len(got.Retries) != 1 {
			t.Errorf("Retry-After %q: got %+v, want a pause of %s", header, got, want)
		}
	}
}

func TestWhatIsKeptOfAnAnswer(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/accepted":
			w.WriteHeader(http.StatusNoContent)
		case "/moved":
			http.Redirect(w, r, "/accepted", http.StatusTemporaryRedirect)
		case "/binary":
			http.Error(w, "<b>no</b>\x00\xff\r\n\x1b[2J\u202eend", http.StatusBadRequest)
		case "/endless":
			w.WriteHeader(http.StatusInternalServerError)
			for err := error(nil); err == nil; {
				_, err = io.WriteString(w, strings.Repeat("é", 1000))
			}
		case "/silent":
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}
	}))
	defer receiver.Close()
	for path, want := range map[string]string{
		"/accepted": "",
		"/moved":    "HTTP 307: redirects are not followed",
		"/binary":   "HTTP 400: <b>no</b> \uFFFD [2J end",
		"/endless":  "HTTP 500: " + strings.Repeat("é", 143) + "...",
		"/silent":   "no answer within 15s",
	} {
		client := newClient(loopback)
		if path == "/silent" {
			client.Timeout /= 1000
		}
		if got := post(t.Context(), client, receiver.URL+path); got != want || !utf8.ValidString(got) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
