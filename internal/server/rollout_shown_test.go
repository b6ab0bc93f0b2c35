package server

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestARolloutFromBeforeTimelinesShowsItsCreationAndItsEnd(t *testing.T) {
	t.Parallel()
	event := func(kind sluicev1.EventKind) *sluicev1.Event { return &sluicev1.Event{Kind: kind, By: "bob"} }
	created, paused, ended := event(sluicev1.EventKind_EVENT_KIND_CREATED), event(sluicev1.EventKind_EVENT_KIND_PAUSED), event(sluicev1.EventKind_EVENT_KIND_ENDED)
	for name, c := range map[string]struct {
		stored []*sluicev1.Event
		finish *timestamppb.Timestamp
		want   string
	}{
		"ended before the upgrade":  {nil, timestamppb.Now(), "EVENT_KIND_CREATED ada;EVENT_KIND_ENDED ;"},
		"paused after the upgrade":  {[]*sluicev1.Event{paused}, nil, "EVENT_KIND_CREATED ada;EVENT_KIND_PAUSED bob;"},
		"created after the upgrade": {[]*sluicev1.Event{created, ended}, timestamppb.Now(), "EVENT_KIND_CREATED bob;EVENT_KIND_ENDED bob;"},
	} {
		got := ""
		for _, e := range shown(&sluicev1.Rollout{CreatedBy: "ada", FinishTime: c.finish, Timeline: c.stored}, nil).GetTimeline() {
			got += fmt.Sprintf("%s %s;", e.GetKind(), e.GetBy())
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
