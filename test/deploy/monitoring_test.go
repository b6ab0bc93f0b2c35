package deploy

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

var (
	selectorPattern = regexp.MustCompile(`(sluice_\w+)(?:\{([^}]*)\})?`)
	groupingPattern = regexp.MustCompile(`(?:by|without) \(([^)]*)\)`)
	legendPattern   = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

// A query is PromQL, with the text that is shown for its results.
type query struct{ Expr, LegendFormat string }

func shippedQueries(t *testing.T) (queries []query, alerts []string) {
	t.Helper()
	var dashboard struct{ Panels []struct{ Targets []query } }
	harness.Check(t, json.Unmarshal(read(t, harness.Root(t), "deploy/monitoring/dashboard.json"), &dashboard))
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	var rules struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	harness.Check(t, yaml.Unmarshal(read(t, harness.Root(t), "deploy/monitoring/alerts.yaml"), &rules))
	for _, group := range rules.Groups {
		for _, rule := range group.Rules {
			queries, alerts = append(queries, query{rule.Expr, rule.Annotations.Summary}), append(alerts, rule.Alert)
		}
	}
	if len(alerts) == 0 || len(queries) == len(alerts) {
		t.Fatalf("found %d queries, %d of them alerts", len(queries), len(alerts))
	}
	return queries, alerts
}

func TestTheDashboardAlertsAndDocsNameWhatIsExported(t *testing.T) {
	t.Parallel()
	c := harness.SharedCluster(t)
	f := harness.NewFixture(t, c)
	s := harness.StartStack(t, c, harness.AgentOptions{LeaderElectNamespace: f.Namespace})
	node := f.Node("old")
	pod := f.Pod("the-pod", node)
	s.Operator.Run(t, harness.Drain(node, &sluicev1.DrainNode{}))
	var exported string
	harness.Eventually(t, "the agent to count the drain, and the server to note the agent", func() bool {
		exported = s.Agent.Metrics(t) + s.Server.Metrics(t)
		return strings.Contains(exported, "sluice_agent_actions_total{") && strings.Contains(exported, "sluice_server_agent_last_seen")
	})
	if strings.Contains(exported, node) || strings.Contains(exported, pod.Name) {
		t.Errorf("a metric has a label per node or pod:\n%s", exported)
	}

	queries, alerts := shippedQueries(t)
	for _, q := range queries {
		checkQuery(t, q, exported)
	}

	page := string(read(t, harness.Root(t), "docs/monitoring.md"))
	var metrics []string
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (sluice_\w+)`).FindAllStringSubmatch(exported, -1) {
		metrics = append(metrics, match[1])
	}
	for _, name := range append(alerts, metrics...) {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("docs/monitoring.md does not describe %s", name)
		}
	}
	for _, match := range selectorPattern.FindAllStringSubmatch(page, -1) {
		if !slices.Contains(metrics, match[1]) {
			t.Errorf("docs/monitoring.md describes %s, which is not exported", match[1])
		}
	}
}

// checkQuery looks for each metric, label and label value that the query names.
func checkQuery(t *testing.T, q query, exported string) {
	t.Helper()
	var series string
	for _, selector := range selectorPattern.FindAllStringSubmatch(q.Expr, -1) {
		lines := strings.Join(regexp.MustCompile(`(?m)^`+selector[1]+`[{ ].*`).FindAllString(exported, -1), "\n")
		if lines == "" || !strings.Contains(lines, selector[2]) {
			t.Errorf("%s is not exported, in %s", selector[0], q.Expr)
		}
		series += lines
	}
	if series == "" {
		t.Errorf("no metric is found for %s", q.Expr)
	}
	for _, match := range append(groupingPattern.FindAllStringSubmatch(q.Expr, -1), legendPattern.FindAllStringSubmatch(q.LegendFormat, -1)...) {
		for label := range strings.SplitSeq(match[1], ", ") {
			if !regexp.MustCompile(`[{,]` + label + `="`).MatchString(series) {
				t.Errorf("there is no label %q, in %s", label, q.Expr)
			}
		}
	}
}
