package main

import (
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/harness"
)

// The figures mean nothing at this size. Every action's delivery and result are still checked.
func TestBenchmarkRunsOnBothDatabases(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	run(t, settings{
		databases: []string{"sqlite", "postgres"}, parts: []string{"load", "history", "compare", "backlog", "screens"},
		against:  harness.Binary(t, "sluice-server"),
		clusters: 20, rate: 20, idle: 100 * time.Millisecond, load: 500 * time.Millisecond, flatOut: 200 * time.Millisecond, history: 500, samples: 2,
		backlog: backlogSettings{depths: []int{2, 20}, nodes: []int{10}, actions: 10, hold: 100 * time.Millisecond},
		screens: screenSettings{small: fleetSize{50, 700}, large: fleetSize{100, 1000}, samples: 1, limit: math.Inf(1)},
	}, &out)
	for _, line := range []string{
		`20 clusters idle: server [\d.]+% of a core, peak \d+ MiB`, `20 actions/s: .* p99 [\d.]+ ms`, `list by state( +[\d.]+ ms){2}`,
		`this server sustains [\d.]+ times`, `20 waiting on one node: .*\n.*p99 [\d.]+ ms.*\n.*leases lost: \d+`, `each of 10 nodes`,
		`the same trouble.*\n.*first screen( +[\d.]+ ms){2}`,
	} {
		if found := regexp.MustCompile(line).FindAllString(out.String(), -1); len(found) != 2 {
			t.Errorf("%d lines match %q, want one for each database:\n%s", len(found), line, out.String())
		}
	}
}
