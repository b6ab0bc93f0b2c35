package policy_test

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestTheStateOfTheDocumentedCautiousPolicy(t *testing.T) {
	page, err := os.ReadFile("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	p := parse(t, strings.TrimPrefix(strings.Split(string(page), "```")[1], "yaml"))
	for now, want := range map[string]string{
		"2026-12-13T02:59:59Z": "",
		"2026-12-13T03:00:00Z": "windows until Mon 2026-12-14 09:00 CET",
		"2026-12-19T23:00:00Z": "freezes until Tue 2027-01-05 09:00 CET",
	} {
		at, err := time.Parse(time.RFC3339, now)
		got := ""
		if closure := p.State(at).GetClosure(); closure != nil {
			got = closure.GetRule() + " until " + p.Calendar().Format(closure.GetOpenTime().AsTime())
		}
		if err != nil || got != want {
			t.Errorf("at %s: got %q, %v", now, got, err)
		}
	}
}
