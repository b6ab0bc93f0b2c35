package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestCheckNamesAProxyThatDoesNotOfferHTTP2(t *testing.T) {
	proxy := httptest.NewTLSServer(http.NotFoundHandler()) // Offers HTTP/1.1 only, as nginx does by default.
	defer proxy.Close()
	conn, err := transport.Dial(transport.ClientOptions{Server: proxy.Listener.Addr().String()})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	err = sendAck(t.Context(), sluicev1.NewActionServiceClient(conn), &sluicev1.Lease{}, sluicev1.State_STATE_PENDING)
	if got := diagnose(err); !strings.Contains(got.remedy, "ALPN h2") {
		t.Errorf("%v is diagnosed as %+v", err, got)
	}
}
