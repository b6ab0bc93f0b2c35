package cli_test

import (
	"maps"
	"strings"
	"testing"
)

// The server of these tests has no FleetService, and drops labels, as the releases before it do.

func TestAnOlderServerNeverIgnoresAFilter(t *testing.T) {
	serve(t)
	expect(t, "sluice drain n1 --no-wait", 0)
	for _, line := range []string{
		"list -A", "list --stuck", "list --label-selector a", "watch -A", "watch --label-selector a", "get a1 -A", "cancel --all", "cancel --all -A",
		"pause", "resume -A", "stuck", "cluster list --cluster-selector a", "cluster label prod a=b",
		"webhook list", "webhook add https://example.com", "webhook remove 9c41",
	} {
		if got := expect(t, "sluice "+line, 1, "upgrade the server"); got.stdout != "" {
			t.Errorf("%s: printed %q", line, got.stdout)
		}
	}
}

// This server has no FleetService, so a list fails if -A or a selector reaches it.
func TestTheEnvironmentNeverWidensOrNarrowsACommand(t *testing.T) {
	serve(t)
	t.Setenv("SLUICE_LABEL_SELECTOR", "a")
	t.Setenv("SLUICE_CLUSTER_SELECTOR", "a")
	t.Setenv("SLUICE_ALL", "true")
	t.Setenv("SLUICE_ALL_CLUSTERS", "true")
	expect(t, "sluice cancel", 2, "or give --all")
	expect(t, "sluice list", 0, "No actions found.")
}

func TestLabelsGoOnEveryAction(t *testing.T) {
	s := serve(t)
	for _, line := range []string{"drain n1 n2", "drain -l a --max-unavailable 1", "delete n1", "taint n1 a-", "label n1 a-", "cordon n1", "uncordon n1", "wait n1 --for gone"} {
		got := expect(t, "sluice "+line+" --label team=search,ticket= --label example.com/run=7", 0)
		if warnings := strings.Count(got.stderr, "did not store the labels"); warnings != 1 {
			t.Errorf("%s: %d warnings:\n%s", line, warnings, got.stderr)
		}
		requests, _ := s.received()
		for _, request := range requests {
			if !maps.Equal(request.GetLabels(), map[string]string{"team": "search", "ticket": "", "example.com/run": "7"}) {
				t.Errorf("%s: labels = %v", line, request.GetLabels())
			}
		}
	}
	if got := expect(t, "sluice drain n1", 0); strings.Contains(got.stderr, "labels") {
		t.Errorf("a warning with no labels:\n%s", got.stderr)
	}
}

func TestLabelsInAFile(t *testing.T) {
	s := serve(t)
	const good = "labels: {team: own, ticket: 0042}\nspec: {nodeName: n1, drainNode: {}}\n---\n"
	got := run(t.Context(), "sluice apply -f - --label team=flag,run=7", good)
	if requests, _ := s.received(); len(requests) != 1 || !maps.Equal(requests[0].GetLabels(), map[string]string{"team": "own", "ticket": "0042", "run": "7"}) {
		t.Errorf("requests = %v: %+v", requests, got)
	}
	for bad, want := range map[string]string{
		"spec: {nodeName: n2, drainNode: {}}\nlabels:\n  team: a b\n": `line 6: labels.team: "a b" is not a label value`,
		"nodeName: n2\ndrainNode: {}\nlabels: {team: a}\n":            "labels go beside its spec",
		// A line break in a key must not start a line of the error.
		"spec: {nodeName: n2, drainNode: {}}\nlabels: {\"a\\nb\\e\": [c]}\n": `labels.a\nb\x1b: expected a single value`,
	} {
		got := run(t.Context(), "sluice apply -f -", good+bad)
		if requests, _ := s.received(); len(requests) > 0 || got.code != 2 || !strings.Contains(got.stderr, want) {
			t.Errorf("made %d actions, and want %q: %+v", len(requests), want, got)
		}
	}
	got = run(t.Context(), "sluice apply -f - --label a=,b=,c=,d=,e=,f=,g=,h=,i=,j=,k=,l=,m=,n=,o=", good)
	if got.code != 2 || !strings.Contains(got.stderr, "has 17 labels") {
		t.Errorf("too many labels in all: %+v", got)
	}
}
