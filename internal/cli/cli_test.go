package cli_test

import (
	"context"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/sluice/sluice/internal/cli"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	protections = `"fallback": "FALLBACK_NONE", "protectUnmanaged": true, "protectLocalData": true`
	unprotected = " --force --delete-emptydir-data"
)

var specs = map[string]string{
	"drain n1":                     `{"nodeName": "n1", "drainNode": {` + protections + `}}`,
	"drain node/n1 n1":             `{"nodeName": "n1", "drainNode": {` + protections + `}}`,
	"drain n1 --dry-run=client":    `{"nodeName": "n1", "dryRun": true, "drainNode": {` + protections + `}}`,
	"drain --dry-run n1 --note hi": `{"nodeName": "n1", "dryRun": true, "note": "hi", "drainNode": {` + protections + `}}`,
	"drain n1 --force":             `{"nodeName": "n1", "drainNode": {"fallback": "FALLBACK_NONE", "protectLocalData": true}}`,
	"drain n1 --ignore-daemonsets --grace-period=-1 --chunk-size=500 --dry-run=none --skip-wait-for-delete-timeout=0" + unprotected: `
		{"nodeName": "n1", "drainNode": {"fallback": "FALLBACK_NONE"}}`,
	"drain n1 --disable-eviction --timeout 1m" + unprotected: `{"nodeName": "n1", "drainNode":
		{"skipEviction": true, "fallback": "FALLBACK_DELETE", "evictionTimeout": "60s", "deleteTimeout": "60s"}}`,
	"drain n1 --timeout 90s --fallback force-delete --delete-timeout 1m --grace-period 30 --pod-selector app=web" + unprotected: `
		{"nodeName": "n1", "drainNode": {"evictionTimeout": "90s", "fallback": "FALLBACK_FORCE_DELETE", "deleteTimeout": "60s",
		"maxGracePeriod": "30s", "podSelector": "app=web"}}`,
	"drain n1 --replace-first --settle-time 5s --connection-drain 3s": `
		{"nodeName": "n1", "drainNode": {"replaceFirst": true, "settleTime": "5s", "connectionDrain": "3s",
		 "fallback": "FALLBACK_NONE", "protectUnmanaged": true, "protectLocalData": true}}`,
	"drain n1 --replace-first --restore-on-failure --volume-timeout 5s --skip-volume-wait --load-balancer-hold 20s": `
		{"nodeName": "n1", "drainNode": {"replaceFirst": true, "restoreOnFailure": true, "volumeTimeout": "5s", "skipVolumeWait": true,
		"loadBalancerHold": "20s", ` + protections + `}}`,
	"drain n1 --deadline 2m --connection-drain 2s": `{"nodeName": "n1", "supersede": true,
		"drainNode": {"deadline": "120s", "connectionDrain": "2s", "fallback": "FALLBACK_NONE"}}`,
	"drain n1 --deadline 2m --force=false": `{"nodeName": "n1", "supersede": true,
		"drainNode": {"deadline": "120s", "protectUnmanaged": true, "fallback": "FALLBACK_NONE"}}`,
	"delete n1 --supersede":                         `{"nodeName": "n1", "supersede": true, "deleteNode": {}}`,
	"drain n1 --skip-wait-for-delete-timeout 60":    `{"nodeName": "n1", "drainNode": {"skipWaitForDeleteTimeout": "60s", ` + protections + `}}`,
	"drain -l pool=blue --max-unavailable 10%":      `{"drainPool": {"nodeSelector": "pool=blue", "maxUnavailable": "10%", "drain": {` + protections + `}}}`,
	"delete node n1 --node-uid u --provider-id p:1": `{"nodeName": "n1", "nodeUid": "u", "providerId": "p:1", "deleteNode": {}}`,
	"delete n1 --allow-running-pods":                `{"nodeName": "n1", "deleteNode": {"allowRunningPods": true}}`,
	"delete n1 --drain --timeout 1m":                `{"nodeName": "n1", "deleteNode": {"drain": {"evictionTimeout": "60s", ` + protections + `}}}`,
	"drain n1 --list-workloads":                     `{"nodeName": "n1", "drainNode": {"listWorkloads": true, ` + protections + `}}`,
	"drain aws:///a/i-1 --wait-for-workloads --workload-timeout 1m": `{"providerId": "aws:///a/i-1",
		"drainNode": {"waitForWorkloads": true, "workloadTimeout": "60s", ` + protections + `}}`,
	"drain -l a --max-unavailable 1 --include-unavailable": `{"drainPool": {"nodeSelector": "a", "maxUnavailable": "1", "includeUnavailable": true,
		"drain": {` + protections + `}}}`,
	"cordon --provider-id i-1":                  `{"providerId": "i-1", "cordonNode": {}}`,
	"taint gce://p/z/n a-":                      `{"providerId": "gce://p/z/n", "taintNode": {"remove": [{"key": "a"}]}}`,
	"label nodes n1 a.io/b=c d= e- --overwrite": `{"nodeName": "n1", "labelNode": {"set": {"a.io/b": "c", "d": ""}, "remove": ["e"]}}`,
	"wait n1 --for rebooted --boot-id b --timeout 1m": `{"nodeName": "n1",
		"waitForNodes": {"condition": "NODE_CONDITION_REBOOTED", "bootId": "b", "timeout": "60s"}}`,
	"wait -l a --for condition=Ready --count 2": `{"waitForNodes": {"condition": "NODE_CONDITION_READY", "nodeSelector": "a", "count": 2}}`,
	"nodes -l none --removable":                 `{"inspectNodes": {"nodeSelector": "none", "removable": true, "drain": {` + protections + `}}}`,
	"plan node/n1 aws:///i --add-nodes 2 --like n2": `{"planRemoval": {"nodes": ["n1", "aws:///i"], "addNodes": [{"count": 2, "like": "n2"}],
		"drain": {` + protections + `}}}`,
	"cordon node/n1":           `{"nodeName": "n1", "cordonNode": {}}`,
	"uncordon n1 --any-cordon": `{"nodeName": "n1", "uncordonNode": {"anyCordon": true}}`,
	"taint nodes n1 a.io/k=v:noschedule old- --overwrite --if-ready-status False,Unknown": `{"nodeName": "n1", "taintNode":
		{"add": [{"key": "a.io/k", "value": "v", "effect": "NoSchedule"}], "remove": [{"key": "old"}], "ifReadyStatus": ["False", "Unknown"]}}`,
}

func TestFlagsBecomeTheSpec(t *testing.T) {
	s := serve(t)
	for line, want := range specs {
		expect(t, "sluice "+line, 0)
		requests, _ := s.received()
		if len(requests) != 1 {
			t.Fatalf("%s: made %d actions", line, len(requests))
		}
		if diff := cmp.Diff(fromJSON(t, want, &sluicev1.ActionSpec{}), requests[0].GetSpec(), protocmp.Transform()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", line, diff)
		}
	}
}

func TestEveryFieldOfASpecHasAFlag(t *testing.T) {
	var all strings.Builder
	all.WriteString(`"dryRunWith" "pageSize" "pageToken"`) // The command sees to these by itself.
	// Programs copy these from an earlier action's status.
	all.WriteString(`"known" "workloads" "namespace" "kind" "name" "selector" "readyWanted" "ready"`)
	for _, text := range specs {
		all.WriteString(text)
	}
	messages := (&sluicev1.ActionSpec{}).ProtoReflect().Descriptor().ParentFile().Messages()
	for i := range messages.Len() {
		fields := messages.Get(i).Fields()
		for j := range fields.Len() {
			if field := fields.Get(j); !strings.Contains(all.String(), `"`+field.JSONName()+`"`) {
				t.Errorf("no command line above sets %s", field.FullName())
			}
		}
	}
}

func TestAUsageErrorNamesItsCauseAndCreatesNothing(t *testing.T) {
	s := serve(t)
	for line, want := range map[string]string{
		"drian n1":               "Did you mean",
		"token ad":               `unknown command "ad"`,
		"drain":                  "name a node",
		"drain n1 --bogus":       "unknown flag: --bogus",
		"drain n1 Bad_Name":      `"Bad_Name" is not a node name`,
		"drain n1 --timeout 0":   "--disable-eviction",
		"drain n1 --timeout -1s": "--timeout: must be positive",
		"drain n1 --deadline 0":  "--deadline: must not be zero",
		"drain -l a --max-unavailable 1 --deadline 1m":     "for nodes that you name",
		"nodes --removable --deadline 1m":                  "--deadline: is only for nodes that you name",
		"drain n1 --timeout 30":                            "missing unit",
		"drain n1 --grace-period 0":                        "--fallback=force-delete",
		"drain n1 --volume-timeout 0":                      "--skip-volume-wait",
		"drain n1 --fallback force":                        "none, delete or force-delete",
		"drain n1 --disable-eviction --fallback none":      "--disable-eviction: needs --fallback=delete",
		"drain n1 --settle-time 1s":                        "--settle-time: needs --replace-first",
		"drain n1 --pod-selector node_uid=(":               `--pod-selector: "node_uid=(" is not a label selector`,
		"drain n1 --note " + strings.Repeat("x", 2000):     "--note: is 2000 bytes long",
		"drain -l a=b --max-unavailable 1 --node-uid u":    "identify one node",
		"taint n1 key- --if-ready-status Maybe":            `--if-ready-status: "Maybe" is not`,
		"drain n1 --pod-selector=":                         "--pod-selector is empty",
		"drain n1 --node-uid=":                             "--node-uid is empty",
		"drain n1 --cluster=":                              "--cluster is empty",
		"drain n1 n2 --node-uid u":                         "identify one node",
		"drain n1 -o xml":                                  "use json, yaml or wide",
		"drain n1 --ttl 0":                                 "--ttl",
		"drain n1 -l a=b --max-unavailable 1":              "not both",
		"drain n1 n2 --max-unavailable 1":                  "only limits a pool",
		"drain -l a=b":                                     "-l needs --max-unavailable",
		"drain -l a=b --max-unavailable 0":                 "--max-unavailable: ",
		"drain n1 --context staging":                       "--context only applies with --local",
		"drain n1 --local --cluster prod":                  "--cluster is for a Sluice server",
		"--local --disable-compression drain n1 --no-wait": "--no-wait needs a server",
		"drain n1 --as ada":                                "--as only applies with --local",
		"drain n1 --token secret":                          "SLUICE_TOKEN",
		"drain n1 --local --as=":                           "--as is empty",
		"drain n1 --local --user=":                         "--user is empty",
		"drain n1 --local --server https://127.0.0.1:6443": "--kube-server",
		"drain n1 --local --no-wait":                       "--no-wait needs a server",
		"drain n1 --local":                                 "needs a kubeconfig",
		"delete n1 --force":                                "--force only applies with --drain",
		"taint n1 key":                                     "name a taint",
		"taint key-":                                       "name a node",
		"taint n1 key=value":                               "has no effect",
		"taint n1 key:Never":                               "is not NoSchedule",
		"taint n1 key- --if-ready-status=":                 "--if-ready-status is empty",
		"cordon":                                           "name a node",
		"cordon --selector=":                               "--selector is empty",
		"cordon n1 --selector=":                            "--selector is empty",
		"cordon n1 -l a":                                   "not both",
		"cordon -l a=(":                                    `--selector: "a=(" is not a label selector`,
		"cordon aws:///a --provider-id aws:///b":           "differs",
		"drain n1 --include-unavailable":                   "only widens a pool",
		"drain n1 --workload-timeout 1m":                   "--workload-timeout: needs --wait-for-workloads",
		"label n1 key":                                     "name a label",
		"label n1 a=b c":                                   `label "c" has no value`,
		"label n1 a=b a=c":                                 "two values",
		"label -l a a.io/b=c!":                             `error: "c!" is not a label value`,
		"wait n1":                                          "--for ready",
		"wait n1 --for ready --count 2":                    "--count: needs --selector and --for=ready",
		"wait -l a --for ready --count 0":                  "--count must not be zero",
		"wait -l a --for rebooted":                         "--selector: cannot go with --for=rebooted",
		"wait n1 n2 --for rebooted --boot-id b":            "one node's",
		"nodes --force":                                    "--force only applies with --removable",
		"nodes --selector=":                                "--selector is empty",
		"plan":                                             "name a node",
		"plan N1":                                          `error: "N1" is not a node name`,
		"plan n1 --add-nodes 2":                            "go together",
		"plan n1 --add-nodes 2 --like N":                   `--like: "N" is not a node name`,
		"apply":                                            "name a file",
		"apply -f /does/not/exist":                         "no such file",
		"list --state done":                                `"done" is not one of`,
		"list -A --cluster prod":                           "not both",
		"get a -A --cluster prod":                          "not both",
		"pause -A --cluster prod":                          "not both",
		"list -A --node n1":                                "needs one cluster",
		"list --cluster-selector env=prod":                 "needs -A",
		"list --label-selector a=(":                        `--label-selector: "a=(" is not a label selector`,
		"watch a --label-selector a":                       "not both",
		"cancel":                                           "or give --all",
		"cancel -A":                                        "or give --all",
		"cancel --label-selector a":                        "or give --all",
		"cancel a --all":                                   "not both",
		"cancel a --label-selector a":                      "not both",
		"cancel --all --cluster=":                          "--cluster is empty",
		"cancel --all --label-selector=":                   "--label-selector is empty",
		"cancel --all -A --cluster-selector=":              "--cluster-selector is empty",
		"cancel --all --label-selector -A":                 "is not a label selector",
		"cancel --all --label-selector team!=":             `the value to exclude for "team" is empty`,
		"cancel --all -A --cluster-selector a,env!=":       `the value to exclude for "env" is empty`,
		"cancel --all -l pool=blue":                        "unknown shorthand flag",
		"pause prod":                                       `unexpected argument "prod"`,
		"resume --cluster=":                                "--cluster is empty",
		"stuck --cluster=":                                 "--cluster is empty",
		"drain n1 --label team":                            "write key=value",
		"drain n1 --label=":                                "write key=value",
		"drain n1 --label a=b --label a=c":                 "two values",
		"drain n1 --label a=b!":                            `"b!" is not a label value`,
		"drain n1 --label a=b --local":                     "--label needs a server",
		"cluster add prod --label a!=b":                    `"a!" is not a label key`,
		"cluster label prod":                               "name the cluster and a label",
		"cluster label prod env":                           "has no value",
		"cluster list --cluster-selector=":                 "--cluster-selector is empty",
		"get":                                              "name an action's id",
		"token add":                                        "--role must be one of",
		"token add --role write --cluster=":                "--cluster is empty",
	} {
		if got := expect(t, "sluice "+line, 2, want); got.stdout != "" {
			t.Errorf("%s: printed %q on stdout", line, got.stdout)
		}
		if requests, _ := s.received(); len(requests) > 0 {
			t.Errorf("%s: made an action", line)
		}
	}
}

func TestExitCodes(t *testing.T) {
	serve(t)
	for nodes, code := range map[string]int{
		"n1":                                 0,
		"blocked":                            1,
		"canceled":                           1,
		"expired":                            1,
		"missing":                            3,
		"missing --ignore-not-found":         0,
		"replaced --ignore-not-found":        3,
		"n1 missing":                         3,
		"missing blocked n1":                 1,
		"blocked missing --ignore-not-found": 1,
		"blocked --no-wait":                  0,
		"refused":                            1,
	} {
		expect(t, "sluice drain "+nodes, code)
	}
}

func TestARefusalHalfwayStopsTheRestAndFollowsWhatExists(t *testing.T) {
	s := serve(t)
	got := expect(t, "sluice drain n1 refused n3", 1, `node/refused: create action: the queue is full\n\x1b[2J`, "first 1 of 3")
	if requests, _ := s.received(); len(requests) != 1 || got.stdout != "node/n1 drained; safe to power off\n" {
		t.Errorf("made %d actions and printed %q", len(requests), got.stdout)
	}
}

func TestStdoutHoldsOnlyData(t *testing.T) {
	s := serve(t)
	if got := expect(t, "sluice drain n1 n2 --no-wait --request-id job", 0); got.stdout != "a1xyz\na2xyz\n" {
		t.Errorf("--no-wait printed %q, want the ids", got.stdout)
	}
	if requests, _ := s.received(); requests[0].GetRequestId() != "job/n1" || requests[1].GetRequestId() != "job/n2" {
		t.Errorf("requests = %v, want a key for each node", requests)
	}
	if action := fromJSON(t, expect(t, "sluice drain n1 -o json", 0).stdout, &sluicev1.Action{}); !action.GetStatus().GetSafeToPowerOff() {
		t.Errorf("-o json printed %v, want the final action", action)
	}
	if list := fromJSON(t, expect(t, "sluice drain n1 blocked -o json", 1).stdout, &sluicev1.ListActionsResponse{}); len(list.GetActions()) != 2 {
		t.Errorf("-o json printed %v, want both actions", list)
	}
}

func TestAnIDMayBeAnyUniquePrefix(t *testing.T) {
	serve(t)
	expect(t, "sluice drain n1 blocked --no-wait", 0)
	expect(t, "sluice get a2", 0, "a2xyz", "DisruptionBudget")
	expect(t, "sluice watch a2", 1, "node/blocked drain failed")
	expect(t, "sluice get a", 2, "a1xyz, a2xyz")
	expect(t, "sluice get b", 1, `no action in cluster "default"`)
}

func TestListPagesUpToItsLimit(t *testing.T) {
	serve(t)
	expect(t, "sluice list", 0, "No actions found.")
	expect(t, "sluice list -o json", 0, `"actions": []`)
	expect(t, "sluice drain n1 n2 n3 --no-wait", 0)
	for line, rows := range map[string]int{"list": 3, "list --limit 0": 3, "list --limit 3": 3, "list --limit 2": 2} {
		got := expect(t, "sluice "+line, 0)
		if strings.Count(got.stdout, "xyz") != rows || strings.Contains(got.stderr, "--limit 0") != (rows < 3) {
			t.Errorf("%s: want %d rows, and a hint only if there are more:\n%s%s", line, rows, got.stdout, got.stderr)
		}
	}
}

func TestInterruptDetachesAndIsNeverASuccess(t *testing.T) {
	s := serve(t)
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		<-s.watching
		interrupt()
	}()
	got := run(ctx, "sluice drain stuck --plaintext --server "+s.addr, "")
	flags := " a1xyz --plaintext --server=" + s.addr + "\n"
	if got.code != 130 || got.stdout != "" || !strings.Contains(got.stderr, "sluice watch"+flags) || !strings.Contains(got.stderr, "sluice cancel"+flags) {
		t.Errorf("got %+v", got)
	}
}

func TestInterruptEndsAWaitForStdin(t *testing.T) {
	isolate(t)
	stdin, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if code := cli.Main(ctx, []string{"sluice", "apply", "-f", "-"}, cli.Streams{In: stdin, Out: io.Discard, Err: io.Discard}); code != 130 {
		t.Errorf("exit code %d, want 130", code)
	}
}

func TestAServerThatCannotBeReachedIsAQuickError(t *testing.T) {
	serve(t)
	expect(t, "sluice drain n1 --plaintext=false", 1, "cannot reach", "add --plaintext")
	t.Setenv("SLUICE_SERVER", "")
	expect(t, "sluice list", 2, "--server")
}

func TestThePluginIsLocalUnlessToldOtherwise(t *testing.T) {
	s := serve(t)
	expect(t, "/usr/local/bin/kubectl-sluice drain n1", 2, "needs a kubeconfig")
	expect(t, "kubectl-sluice drain n1 --server "+s.addr, 2, "--local=false")
	expect(t, "kubectl-sluice drain n1 --local=false", 0, "node/n1 drained")
	expect(t, "kubectl-sluice drain --help", 0, "Usage:\n  kubectl sluice drain", "  kubectl sluice drain worker-1 --dry-run")
}

func TestApplyRunsNothingUnlessAllOfItIsValid(t *testing.T) {
	s := serve(t)
	const file = "nodeName: n1\ndrainNode: {}\n---\ncluster: edge\nspec: {nodeName: n2, note: own, uncordonNode: {}}\n"
	for flags, stdin := range map[string]string{"": file + "---\nnodeName: n3\n", "--cluster prod": file, "--local": file} {
		got := run(t.Context(), "sluice apply -f - "+flags, stdin)
		if requests, _ := s.received(); got.code != 2 || len(requests) > 0 || !strings.Contains(got.stderr, "stdin: ") {
			t.Errorf("%q: made %d actions: %+v", flags, len(requests), got)
		}
	}

	got := run(t.Context(), "sluice apply -f - --dry-run --note shared", file)
	requests, _ := s.received()
	if got.code != 0 || len(requests) != 2 {
		t.Fatalf("made %d actions: %+v", len(requests), got)
	}
	for i, want := range []string{"default shared", "edge own"} {
		if r := requests[i]; r.GetCluster()+" "+r.GetSpec().GetNote() != want || !r.GetSpec().GetDryRun() {
			t.Errorf("request %d = %v, want a dry run with %q", i, r, want)
		}
	}
}

func TestPolicyCheck(t *testing.T) {
	isolate(t)
	if got := run(t.Context(), "sluice policy check -", "maxUnavailable: '3'\r\n"); got.code != 0 || !strings.Contains(got.stdout, "maxUnavailable: 3\n") {
		t.Errorf("a good file: %+v", got)
	}
	if got := run(t.Context(), "sluice policy check -", "\npasued: true"); got.code != 1 || !strings.Contains(got.stderr, `line 2: unknown key "pasued"; did you mean "paused"?`) {
		t.Errorf("a bad file: %+v", got)
	}
}

func TestCompletion(t *testing.T) {
	serve(t)
	expect(t, "sluice drain n1 n2 --no-wait", 0)
	for line, want := range map[string]string{
		"get a2":                "a2xyz\n:4\n",
		"uncordon n":            "n1\nn2\n:4\n",
		"drain n1 --fallback f": "none\ndelete\nforce-delete\n:4\n",
	} {
		if got := run(t.Context(), "sluice __complete "+line, ""); got.stdout != want {
			t.Errorf("%s: offered %q, want %q", line, got.stdout, want)
		}
	}
	expect(t, "sluice completion bash", 0, "__start_sluice")
}

// Each example in the help must get past the parsing and checking of its arguments.
func TestHelpFitsEightyColumnsAndItsExamplesAreAccepted(t *testing.T) {
	serve(t)
	example := regexp.MustCompile(`(?m)^  (sluice [^|><\n]*)`)
	child := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	examples := 0
	var visit func(command string)
	visit = func(command string) {
		help := expect(t, command+" --help", 0).stdout
		for line := range strings.SplitSeq(help, "\n") {
			if len(line) > 80 {
				t.Errorf("%s --help: too wide: %s", command, line)
			}
		}
		_, below, _ := strings.Cut(help, "Examples:")
		for _, match := range example.FindAllStringSubmatch(below, -1) {
			examples++
			if strings.Contains(match[1], "conformance") { // Its examples name an address and a file of the reader's.
				continue
			}
			if got := run(t.Context(), match[1], "{nodeName: n1, drainNode: {}}"); got.code == 2 {
				t.Errorf("%s: %s", match[1], got.stderr)
			}
		}
		for _, match := range child.FindAllStringSubmatch(help, -1) {
			if match[1] != "completion" { // Its help is cobra's.
				visit(command + " " + match[1])
			}
		}
	}
	visit("sluice")
	if examples < 25 {
		t.Errorf("found only %d examples", examples)
	}
}
