package main

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// The figures mean nothing at this size. Every action's delivery and result are still checked.
func TestBenchmarkRunsOnBothDatabases(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	run(t, settings{
		databases: []string{"sqlite", "postgres"}, parts: []string{"load", "history"},
		clusters: 20, rate: 20, idle: 100 * time.Millisecond, load: 500 * time.Millisecond, history: 500, samples: 2,
	}, &out)
	for _, line := range []string{`20 clusters idle: server [\d.]+% of a core, peak \d+ MiB`, `20 actions/s: .* p99 [\d.]+ ms`, `list by state( +[\d.]+ ms){2}`} {
		if found := regexp.MustCompile(line).FindAllString(out.String(), -1); len(found) != 2 {
			t.Errorf("%d lines match %q, want one for each database:\n%s", len(found), line, out.String())
		}
	}
}
