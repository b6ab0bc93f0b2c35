//go:build linux && realnodes

package traffic

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestATracePutsEachLostRequestAmongTheEvents(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	refused := func(port int) error { return fmt.Errorf("dial from port %d: %w", port, syscall.ECONNREFUSED) }
	move := Move{
		Method: Kubectl, Start: start,
		Events: []Event{{at(35), "the replacement turned Ready"}, {at(5), "the old container ended"}},
		Requests: []Request{
			{Sent: at(-10), Pod: "web-a"},
			{Sent: at(10), Err: refused(1)},
			{Sent: at(20), Err: refused(2)},
			{Sent: at(30), Err: os.ErrDeadlineExceeded},
			{Sent: at(40), Err: os.ErrDeadlineExceeded},
			{Sent: at(50), Pod: "web-b"},
		},
	}
	const want = `kubectl: lost 4 of 6
   -0.010  the last request that the old pod answered
   +0.005  the old container ended
   +0.010  LOST 2, the last at +0.020: connection refused
   +0.030  LOST 1, the last at +0.030: no answer in 950ms
   +0.035  the replacement turned Ready
   +0.040  LOST 1, the last at +0.040: no answer in 950ms
   +0.050  the first request that the replacement answered`
	if got := move.String(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
