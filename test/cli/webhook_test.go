package cli_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/harness"
)

func TestAddingListingAndRemovingAWebhook(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "\x1b[2Jnot today", http.StatusServiceUnavailable)
	}))
	defer receiver.Close()
	server := harness.StartServer(t, harness.ServerOptions{Env: []string{"SLUICE_WEBHOOK_ALLOW_NETWORKS=127.0.0.1/32"}})
	sh, url := shellFor(t, server), receiver.URL+"/hush"

	sh.run("webhook list", 0, "No webhooks")
	sh.run("webhook add http://127.0.0.2:1/", 2, "--webhook-allow-networks")
	sh.run("webhook add --events finished "+url, 2, "action.finished")
	sh.run("webhook add --cluster= "+url, 2, "--cluster is empty")
	added := sh.run("webhook add --events action.finished --cluster default "+url, 0, "for default")
	if !regexp.MustCompile(`^whsec_\S{44}$`).MatchString(added.line()) {
		t.Errorf("stdout is %q, and not only the secret", added.line())
	}
	operator := server.Operator(t, harness.DefaultCluster)
	operator.Cancel(t, operator.Create(t, harness.Cordon("n1")).GetId())

	var table string
	harness.Eventually(t, "the error to show", func() bool {
		table = sh.run("webhook list", 0).line()
		return regexp.MustCompile(`default +1 +0 +never +HTTP 503: \[2Jnot today`).MatchString(table)
	})
	if strings.Contains(table+server.Log()+server.Metrics(t), "hush") {
		t.Errorf("the URL's path is in the table, the log or the metrics:\n%s\n%s", table, server.Log())
	}
	sh.run("webhook list -o wide", 0, url, "action.finished")
	id := regexp.MustCompile(`webhook (\w+) for`).FindStringSubmatch(added.all())[1]
	sh.run("webhook remove "+id[:4], 0, "webhook/"+id+" removed")
	sh.run("webhook remove "+id, 1, "no webhook has such an id")
}
