package harness

import (
	"net/http"
	"sync"

	"k8s.io/client-go/rest"
)

// LaggingWatches returns a copy of config whose watches deliver nothing until catchUp. Other requests work as usual.
func LaggingWatches(config *rest.Config) (lagging *rest.Config, catchUp func()) {
	caughtUp := make(chan struct{})
	lagging = rest.CopyConfig(config)
	lagging.Wrap(func(next http.RoundTripper) http.RoundTripper { return laggingTransport{next, caughtUp} })
	return lagging, sync.OnceFunc(func() { close(caughtUp) })
}

type laggingTransport struct {
	http.RoundTripper
	caughtUp <-chan struct{}
}

func (l laggingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Has("watch") {
		select {
		case <-l.caughtUp:
		case <-request.Context().Done():
		}
	}
	return l.RoundTripper.RoundTrip(request)
}
