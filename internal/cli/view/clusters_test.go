package view_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestClustersShowAPausedOrClosedPolicy(t *testing.T) {
	now := time.Date(2030, time.March, 1, 12, 0, 0, 0, time.FixedZone("CET", 3600))
	closed := func(rule string, after time.Duration) *sluicev1.Closure {
		return &sluicev1.Closure{Rule: rule, OpenTime: timestamppb.New(now.Add(after))}
	}
	cluster := func(name string, state *sluicev1.PolicyState) *sluicev1.Cluster {
		return &sluicev1.Cluster{Name: name, AgentVersion: "v1", CreateTime: timestamppb.New(now), LastSeenTime: timestamppb.New(now), PolicyState: state}
	}
	clusters := []*sluicev1.Cluster{
		cluster("a", nil),
		cluster("b", &sluicev1.PolicyState{}),
		cluster("c", &sluicev1.PolicyState{Paused: true}),
		cluster("d", &sluicev1.PolicyState{Closure: closed("windows", 21*time.Hour)}),
		cluster("e", &sluicev1.PolicyState{Paused: true, Closure: &sluicev1.Closure{Rule: "\x1b[2J"}}),
		cluster("f", &sluicev1.PolicyState{Closure: closed("freezes", 365*24*time.Hour)}),
	}
	want := `NAME   VERSION   LAST-SEEN   UNFINISHED   AGE   POLICY
a      v1        0s          0            0s    unknown
b      v1        0s          0            0s    open
c      v1        0s          0            0s    paused
d      v1        0s          0            0s    closed until Mar 2 09:00 CET
e      v1        0s          0            0s    paused, closed
f      v1        0s          0            0s    closed until Mar 1 2031 12:00 CET
`
	if got := view.Clusters(clusters, now, false, 0); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got := view.Clusters(clusters[:2], now, false, 0); strings.Contains(got, "POLICY") {
		t.Errorf("with no cluster held back, got\n%s", got)
	}
	if got := view.Clusters(clusters, now, true, 0); !strings.Contains(got, "closed by windows until") || strings.Contains(got, "\x1b") {
		t.Errorf("wide, got\n%q", got)
	}
	for length := 1; length <= 39; length++ { // The table without the column fits up to there.
		clusters[0].Name = strings.Repeat("x", length)
		for line := range strings.SplitSeq(view.Clusters(clusters, now, false, 80), "\n") {
			if len(line) > 80 {
				t.Fatalf("with a name of %d characters, a line has %d: %s", length, len(line), line)
			}
		}
	}
}
