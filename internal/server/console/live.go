package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/base/clock"
)

const (
	// livePrefix before a screen's path gives its stream.
	livePrefix = "/live"

	// How often a stream renders its page again: for one thing that is under way, for lists, and for what has ended.
	refreshRunning = time.Second
	refreshList    = 2 * time.Second
	refreshEnded   = 5 * time.Second
	// restFactor makes a page that is slow to load come less often, so that a busy server is not made busier.
	restFactor = 10
	maxRest    = 15 * time.Second

	// pingAfter keeps proxies from closing a quiet stream, and lets console.js tell it from a dead one.
	pingAfter = 10 * time.Second
)

// stream sends a page's content whenever it differs from the last that was sent.
//
// It loads the page on a timer, and does not watch actions. A page then costs the same however busy the fleet
// is, and also follows what has no watch, such as pauses and silent agents. Any error ends the stream, as when
// the token has ended, and console.js asks for the page to learn why.
func (c *console) stream(w http.ResponseWriter, v *visit, p *page) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back.
	if v.Method == http.MethodHead {
		return
	}
	var (
		sent     []byte
		sentTime time.Time
	)
	for began := time.Now(); ; {
		content, err := c.render(v, p, "content", "")
		took := time.Since(began)
		switch {
		case err != nil:
		case !bytes.Equal(content, sent):
			sent, sentTime, err = content, time.Now(), sendEvent(w, "content", string(content))
		case time.Since(sentTime) >= pingAfter:
			sentTime, err = time.Now(), sendEvent(w, "ping", "")
		}
		if err != nil || clock.Sleep(v.Context(), min(max(p.refresh, restFactor*took), maxRest)) != nil {
			return
		}
		began = time.Now()
		if p, err = c.load(v.Context(), v); err != nil || p.Problem != nil {
			return
		}
	}
}

// sendEvent sends text as a JSON string, so that no line break in it can begin another field or event.
func sendEvent(w http.ResponseWriter, name, text string) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	fmt.Fprintf(w, "event: %s\ndata: ", name)
	if err := encoder.Encode(text); err != nil {
		return err
	}
	fmt.Fprintln(w)
	return http.NewResponseController(w).Flush()
}
