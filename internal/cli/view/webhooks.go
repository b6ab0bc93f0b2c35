package view

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Webhooks returns the table of `sluice webhook list`. Only the wide one has whole URLs, since they may hold secrets.
func Webhooks(webhooks []*sluicev1.Webhook, now time.Time, wide bool) string {
	header := []string{"ID", "HOST", "CLUSTERS", "PENDING", "DROPPED", "LAST-SUCCESS"}
	if wide {
		header = append(header, "AGE", "EVENTS", "URL", "CREATED-BY")
	}
	t := newTable(append(header, "LAST-ERROR")...)
	for _, w := range webhooks {
		var host string
		if parsed, err := url.Parse(w.GetUrl()); err == nil {
			host = parsed.Host
		}
		cells := []string{
			w.GetId(), host, cmp.Or(strings.Join(w.GetClusters(), ","), "<all>"), strconv.Itoa(int(w.GetPendingEvents())),
			strconv.FormatInt(w.GetDroppedEvents(), 10), cmp.Or(since(now, w.GetLastSuccessTime()), "never"),
		}
		if wide {
			cells = append(cells, since(now, w.GetCreateTime()), strings.Join(w.GetEventTypes(), ","), w.GetUrl(), w.GetCreatedBy())
		}
		t.add(append(cells, w.GetLastError())...)
	}
	return t.flush()
}
