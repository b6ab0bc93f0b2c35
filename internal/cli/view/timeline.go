package view

import (
	"fmt"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// timelineTable lists what has happened to an action or a rollout, oldest first.
func timelineTable(events []*sluicev1.Event, now time.Time, width int) string {
	if len(events) == 0 {
		return ""
	}
	t := newTable("TIME", "EVENT", "DETAIL")
	for _, event := range events {
		if dropped := event.GetDroppedBefore(); dropped > 0 {
			t.add("...", "...", fmt.Sprintf("%d more, which the server has not kept", dropped))
		}
		by := ""
		if event.GetBy() != "" {
			by = "by " + event.GetBy()
		}
		t.add(event.GetTime().AsTime().In(now.Location()).Format("Jan 2 15:04:05"), strings.TrimPrefix(title(event.GetKind()), "Kind"),
			join(": ", by, title(event.GetReason()), event.GetMessage()))
	}
	return t.fit(width)
}
