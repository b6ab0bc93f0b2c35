package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/version"
)

const (
	// requestTimeout covers a whole delivery, from looking up the name to reading the answer.
	requestTimeout = 15 * time.Second
	maxHeaderBytes = 32 << 10
	// maxAnswerBytes is how much of an answer is read. A connection is used again only if that was all of it.
	maxAnswerBytes = 4 << 10
	maxErrorBytes  = 300
	// maxRetryAfter keeps one mistaken answer from holding up a webhook for days.
	maxRetryAfter = 5 * time.Minute
)

// newClient uses no proxy, because the guard would then see the proxy's address and not the receiver's.
func newClient(guard Guard) *http.Client {
	return &http.Client{
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			// A connection that is still being made outlives its request, so it needs limits of its own.
			DialContext:            (&net.Dialer{Control: guard.control, Timeout: requestTimeout}).DialContext,
			TLSHandshakeTimeout:    requestTimeout,
			MaxIdleConnsPerHost:    requestsAtOnce,
			IdleConnTimeout:        time.Minute,
			MaxResponseHeaderBytes: maxHeaderBytes,
			DisableCompression:     true,
		},
	}
}

// send returns nil if the receiver has accepted the event.
func send(ctx context.Context, client *http.Client, to *Lease, event *Event) error {
	request, err := signedRequest(ctx, to, event)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // The status alone decides.
	switch code := response.StatusCode; code / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("HTTP %d: redirects are not followed", code)
	default:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32) // Anything but a number counts as zero.
		return &answerError{code, string(answer), min(time.Duration(seconds)*time.Second, maxRetryAfter)}
	}
}

// An answerError is a receiver's answer that does not accept an event.
type answerError struct {
	code       int
	body       string
	retryAfter time.Duration
}

func (e *answerError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d: %s", e.code, e.body), ": ")
}

// blamesEvent reports whether the receiver has said that it is the event which is wrong, so that it may well accept the next.
func blamesEvent(err error) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && slices.Contains([]int{http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, answer.code)
}

// requestedPause returns for how long the receiver has asked to be sent nothing.
func requestedPause(err error) time.Duration {
	if answer, ok := errors.AsType[*answerError](err); ok {
		return answer.retryAfter
	}
	return 0
}

func signedRequest(ctx context.Context, to *Lease, event *Event) (*http.Request, error) {
	if event.Data == nil {
		return nil, fmt.Errorf("the database's copy of event %s is damaged", event.ID)
	}
	body, err := event.body()
	if err != nil {
		return nil, err
	}
	signer, err := standardwebhooks.NewWebhook(to.Secret)
	if err != nil {
		return nil, err
	}
	id, now := "msg_"+event.ID, time.Now()
	signature, err := signer.Sign(id, now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "sluice-server/"+version.String())
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	// This lets net/http try again if the receiver has just closed an idle connection. An empty header is not sent.
	request.Header["Idempotency-Key"] = nil
	return request, nil
}

// describe turns the error of a delivery into one short line that is fit to store. It leaves out the URL.
func describe(err error) string {
	text := err.Error()
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if text = failure.Err.Error(); failure.Timeout() {
			text = "no answer within " + requestTimeout.String()
		}
	}
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return spec.Clip(strings.Join(words, " "), maxErrorBytes)
}
