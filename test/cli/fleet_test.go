package cli_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// column returns one column of the table on stdout, sorted and without its heading.
func (p *process) column(heading string) string {
	rows := strings.Split(p.line(), "\n")
	var cells []string
	for _, row := range rows[1:] {
		cells = append(cells, strings.Fields(row)[slices.Index(strings.Fields(rows[0]), heading)])
	}
	slices.Sort(cells)
	return strings.Join(cells, " ")
}

func TestLabelsNarrowListsAndCancels(t *testing.T) {
	t.Parallel()
	_, _, admin := secureServer(t)
	admin.run("cluster add prod --label env=prod,region=eu", 0)
	admin.run("cluster add edge --label env=staging --label canary=yes", 0)
	admin.run("cluster add lab", 0)
	admin.run("cluster label edge env=prod canary-", 0, "cluster/edge labeled")
	if got := admin.run("cluster list --cluster-selector env=prod", 0).column("LABELS"); got != "env=prod env=prod,region=eu" {
		t.Errorf("the clusters' labels are %q", got)
	}
	ids := map[string]string{}
	for _, cluster := range []string{"prod", "edge", "lab"} {
		for _, team := range []string{"search", "ads"} {
			created := admin.run("drain "+cluster+"-"+team+" --no-wait --label team="+team+" --cluster "+cluster, 0)
			if ids[cluster+"-"+team] = created.line(); strings.Contains(created.all(), "warning") {
				t.Errorf("a warning:\n%s", created.all())
			}
		}
	}
	writer := admin.with("SLUICE_TOKEN=" + admin.run("token add --role write --cluster prod,lab", 0).line())
	expectNodes := func(sh shell, flags, want string) {
		t.Helper()
		if got := sh.run("list "+flags, 0).column("NODE"); got != want {
			t.Errorf("list %s: got %q, want %q", flags, got, want)
		}
	}
	// The config file has chosen the cluster prod.
	expectNodes(admin, "--label-selector team=ads", "prod-ads")
	expectNodes(admin, "-A --label-selector team=ads", "edge-ads lab-ads prod-ads")
	expectNodes(admin, "-A --label-selector team!=ads --cluster-selector env=prod", "edge-search prod-search")
	expectNodes(admin, "-A --stuck", "")
	expectNodes(admin, "-A --limit 2", "lab-ads lab-search")
	expectNodes(writer, "-A --limit 0", "lab-ads lab-search prod-ads prod-search")
	admin.run("get "+ids["lab-ads"][:8], 1, `no action in cluster "prod"`)
	admin.run("get -A "+ids["lab-ads"][:8], 0, "Labels:     team=ads", "Created   by ")
	if offered := admin.run("__complete cancel -A "+ids["lab-ads"][:8], 0).line(); !strings.HasPrefix(offered, ids["lab-ads"]) {
		t.Errorf("completion offered %q", offered)
	}

	admin.run("cancel --all --label-selector team=ads", 0, "1 canceled before they started, 0 stopping")
	expectNodes(admin, "-A --state canceled", "prod-ads")
	writer.run("cancel --all -A --cluster-selector env=prod -o json", 0, `"canceled": 1`)
	expectNodes(admin, "-A --state pending", "edge-ads edge-search lab-ads lab-search")

	writer.run("pause -A --reason \x1b[2J", 2, "control characters")
	writer.run("pause -A --reason a\u202eb", 0, "cluster/lab paused", "cluster/prod paused", `a\u202eb`)
	if got := admin.run("cluster list", 0).column("SERVER-PAUSE"); got != "<none> cluster cluster" {
		t.Errorf("the pauses are %q", got)
	}
	writer.run("pause --cluster edge", 1, "lab, prod")
	writer.run("resume", 0, "cluster/prod resumed")
	writer.run("resume", 0, "cluster/prod was not paused")
	admin.run("stuck", 0, "Nothing is stuck, paused or silent in cluster prod.")
	admin.run("stuck -A -o json", 0, `"cluster": "lab"`)
}

// startAction acts as a cluster's agent, and starts its next action. It returns a function that reports a later state.
func startAction(t *testing.T, server *harness.Server, cluster string) (report func(sluicev1.State)) {
	t.Helper()
	agent := sluicev1.NewActionServiceClient(server.Dial(t))
	polled, err := agent.PollActions(t.Context(), &sluicev1.PollActionsRequest{Cluster: cluster, ClusterUid: cluster, AgentId: "test"})
	harness.Check(t, err)
	acks, err := agent.AckActions(t.Context())
	harness.Check(t, err)
	lease, sequence := polled.GetLeases()[0], int32(0)
	report = func(state sluicev1.State) {
		t.Helper()
		sequence++
		harness.Check(t, acks.Send(&sluicev1.AckActionsRequest{
			ActionId: lease.GetActionId(), LeaseToken: lease.GetToken(), Sequence: sequence, Status: &sluicev1.Status{State: state, NodeUid: "uid"},
		}))
		_, err := acks.Recv()
		harness.Check(t, err)
	}
	report(sluicev1.State_STATE_RUNNING)
	return report
}

func TestACancelOfAllFollowsActionsThatLeaveItsScope(t *testing.T) {
	t.Parallel()
	const removed = "was removed with its cluster, so its nodes may not have been restored"
	for name, c := range map[string]struct {
		scope, change string
		code          int
		text          string
	}{
		"relabeled":        {"-A --cluster-selector env=prod", "cluster label prod env-", 0, "cluster prod: node/n2 drain canceled"},
		"removed":          {"-A", "cluster remove prod --abandon-actions", 1, removed},
		"its only cluster": {"--cluster prod", "cluster remove prod --abandon-actions", 1, removed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := harness.StartServer(t, harness.ServerOptions{Args: []string{"--lease-duration", "1h"}})
			sh := shellFor(t, server)
			var reports []func(sluicev1.State)
			for _, node := range []string{"n1", "n2"} {
				sh.run("drain "+node+" --no-wait --cluster prod", 0)
				reports = append(reports, startAction(t, server, "prod"))
			}
			sh.run("cluster label prod env=prod", 0)
			cancel := sh.sluice("cancel --all " + c.scope).start().await("2 stopping")
			reports[0](sluicev1.State_STATE_CANCELED)
			cancel.await("cluster prod: node/n1 drain canceled")

			sh.run(c.change, 0)
			reports[1](sluicev1.State_STATE_CANCELED)

			cancel.await(c.text).expect(c.code)
		})
	}
}

func TestAWatchOfTheFleetMissesNothingAcrossARestart(t *testing.T) {
	t.Parallel()
	server := harness.StartServer(t, harness.ServerOptions{})
	sh := shellFor(t, server)
	first := sh.run("drain n1 --no-wait --cluster a --label team=search", 0).line()
	table := sh.sluice("watch -A --label-selector team=search").start().await(first[:8])
	objects := sh.sluice("watch -A --label-selector team=search -o json").start().await(first)

	// The watches cannot reach the server that these changes go through.
	server.Kill()
	other := harness.StartServer(t, harness.ServerOptions{Database: server.Database})
	elsewhere := shellFor(t, other)
	second := elsewhere.run("drain n2 --no-wait --cluster b --label team=search", 0).line()
	elsewhere.run("drain unwatched --no-wait --cluster b", 0)
	elsewhere.run("cancel --all -A", 0, "3 canceled")
	other.Stop(t)
	server.Start(t)
	table.await(second[:8])
	objects.await(second)

	server.Stop(t)
	server.Start(t)
	third := sh.run("drain n3 --no-wait --cluster c --label team=search", 0).line()
	table.await(third[:8]).interrupt().expect(130, "Retrying the server", "Reconnected.")
	objects.await(third).interrupt().expect(130)

	var rows, snapshots []string
	for _, row := range regexp.MustCompile(`(?m)^\d\S+ +(\S+) +\S+ +(\S+) +drain +(\S+)`).FindAllStringSubmatch(table.line(), -1) {
		rows = append(rows, row[1]+"/"+row[2]+" "+strings.ToUpper(row[3]))
	}
	for decoder := json.NewDecoder(strings.NewReader(objects.line())); decoder.More(); {
		var object json.RawMessage
		action := &sluicev1.Action{}
		harness.Check(t, decoder.Decode(&object))
		harness.Check(t, protojson.Unmarshal(object, action))
		snapshots = append(snapshots, action.GetCluster()+"/"+action.GetSpec().GetNodeName()+" "+strings.TrimPrefix(action.GetStatus().GetState().String(), "STATE_"))
	}
	for _, got := range [][]string{rows, snapshots} {
		if slices.Sort(got); !slices.Equal(got, []string{"a/n1 CANCELED", "a/n1 PENDING", "b/n2 CANCELED", "c/n3 PENDING"}) {
			t.Errorf("got %q; the table was:\n%s", got, table.line())
		}
	}
}
