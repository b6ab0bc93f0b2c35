//go:build linux && realnodes

package traffic

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
)

const (
	requestsPerSecond = 100
	// maxRequests ends a load that nobody stops.
	maxRequests = 300 * requestsPerSecond
	// requestTimeout is under the second after which TCP sends a SYN again. A
	// dropped packet therefore counts as a lost request.
	requestTimeout = 950 * time.Millisecond
)

// Request is one GET, on a connection of its own and never retried.
type Request struct {
	Sent time.Time
	// Pod answered it, unless there is an Err.
	Pod string
	Err error
}

type load struct {
	cancel  context.CancelFunc
	senders sync.WaitGroup

	mu    sync.Mutex
	ended []Request
}

// startLoad sends on schedule, whether or not earlier requests have been answered.
func startLoad(ctx context.Context, c *nodecluster.Cluster, url string) *load {
	sending, cancel := context.WithCancel(ctx)
	l, client, start := &load{cancel: cancel}, newClient(c), time.Now()
	l.senders.Go(func() {
		for i := range maxRequests {
			select {
			case <-sending.Done():
				return
			case <-time.After(time.Until(start.Add(time.Duration(i) * time.Second / requestsPerSecond))):
			}
			l.senders.Go(func() {
				request := send(ctx, client, url)
				l.mu.Lock()
				defer l.mu.Unlock()
				l.ended = append(l.ended, request)
			})
		}
	})
	return l
}

// stop lets the requests in flight end, and returns all in the order of sending.
func (l *load) stop() []Request {
	l.cancel()
	l.senders.Wait()
	return slices.SortedFunc(slices.Values(l.ended), func(a, b Request) int { return a.Sent.Compare(b.Sent) })
}

func (l *load) soFar() []Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ended
}

func (l *load) awaitSent(t harness.TB, count int) {
	t.Helper()
	harness.Eventually(t, "requests to be sent", func() bool { return len(l.soFar()) >= count })
}

// awaitAnswered waits until that many further requests in a row have been answered.
func (l *load) awaitAnswered(t harness.TB, count int) {
	t.Helper()
	before := len(l.soFar())
	harness.Eventually(t, "the web server to answer steadily", func() bool {
		since := l.soFar()[before:]
		return len(since) >= count && !slices.ContainsFunc(since[len(since)-count:], func(r Request) bool { return r.Err != nil })
	})
}

func newClient(c *nodecluster.Cluster) *http.Client {
	return &http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return c.Network.DialFrom(ctx, c.NextClient(), network, address)
		},
	}}
}

func send(ctx context.Context, client *http.Client, url string) Request {
	r := Request{Sent: time.Now()}
	r.Pod, r.Err = get(ctx, client, url)
	return r
}

func get(ctx context.Context, client *http.Client, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
