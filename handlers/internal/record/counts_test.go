package record_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/handlers/internal/record"
)

// countsV1 is a released format, and must stay readable.
const countsV1 = `{"v":1,"nodes":{"uid-a":{"name":"a","time":"2026-12-01T10:00:00Z"},"uid-b":{"name":"b","time":"2026-12-01T10:30:00.5Z"}},` +
	`"passes":{"uid-b":{"name":"b","time":"2026-12-01T10:30:00.5Z"}}}`

func TestCountsAreReadBackAndLastAnHour(t *testing.T) {
	counts, err := record.ParseCounts(countsV1)
	if text, _ := counts.Text(); err != nil || text != countsV1 {
		t.Fatalf("got %s, %v", text, err)
	}
	eleven := time.Date(2026, 12, 1, 11, 0, 0, 0, time.UTC)
	before, after := counts.At(eleven.Add(-time.Second)), counts.At(eleven)
	if len(before.Nodes) != 2 || len(after.Nodes) != 1 || after.Nodes["uid-b"].Name != "b" || len(after.Passes) != 1 {
		t.Errorf("just before 11:00: %v; then: %v", before, after)
	}
}

func TestCountsThatCannotBeReadAreNotTakenForNone(t *testing.T) {
	for text, want := range map[string]string{`{"v":2,"nodes":[]}`: "later release", countsV1[:40]: "not as Sluice writes", "{}": "not as Sluice writes"} {
		if _, err := record.ParseCounts(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
