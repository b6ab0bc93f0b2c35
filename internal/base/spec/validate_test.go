package spec_test

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func parse(tb testing.TB, text string) *sluicev1.ActionSpec {
	tb.Helper()
	var s sluicev1.ActionSpec
	if err := protojson.Unmarshal([]byte(text), &s); err != nil {
		tb.Fatal(err)
	}
	return &s
}

var valid = []string{
	`{"nodeName":"n1","drainNode":{}}`,
	`{"nodeName":"ip-10-0-0-1.ec2.internal","note":"über","drainNode":{"evictionTimeout":"0.001s","maxGracePeriod":"1s","podSelector":"a in (b,c),!d"}}`,
	`{"nodeName":"n1","deleteNode":{"drain":{"skipEviction":true,"fallback":"FALLBACK_DELETE"}}}`,
	`{"nodeName":"n1","taintNode":{"add":[{"key":"a/b","value":"c","effect":"noschedule"}],"remove":[{"key":"a/b"}],"ifReadyStatus":["unknown"]}}`,
	`{"nodeName":"n1","uncordonNode":{}}`,
	`{"drainPool":{"nodeSelector":"pool=blue","maxUnavailable":"10%"}}`,
	`{"providerId":"aws:///a/i-1","dryRun":true,"dryRunWith":["n1","aws:///a/i-1"],"drainNode":{"waitForWorkloads":true,"workloadTimeout":"1s"}}`,
	`{"nodeName":"n1","labelNode":{"set":{"a.io/b":""},"remove":["c"]}}`,
	`{"inspectNodes":{}}`,
	`{"planRemoval":{"nodes":["n1","gce://p/z/n"],"addNodes":[{"count":1000,"like":"n1"}]}}`,
	`{"nodeName":"n1","waitForNodes":{"condition":"NODE_CONDITION_REBOOTED","bootId":"b"}}`,
	`{"waitForNodes":{"condition":"NODE_CONDITION_READY","nodeSelector":"a","count":2}}`,
}

func TestValidSpecsPass(t *testing.T) {
	for _, text := range valid {
		if err := spec.Validate(parse(t, text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestABadSpecNamesTheField(t *testing.T) {
	for text, field := range map[string]string{
		`{"nodeName":"n1"}`:                     "kind",
		`{"drainNode":{}}`:                      "node_name",
		`{"nodeName":"Node 1","drainNode":{}}`:  "node_name",
		`{"nodeName":"../pods","drainNode":{}}`: "node_name",
		`{"nodeName":"n1","note":"` + strings.Repeat("x", 1025) + `","drainNode":{}}`: "note",

		`{"nodeName":"n1","drainNode":{"evictionTimeout":"0s"}}`:                               "drain_node.eviction_timeout",
		`{"nodeName":"n1","drainNode":{"evictionTimeout":"-1s"}}`:                              "drain_node.eviction_timeout",
		`{"nodeName":"n1","drainNode":{"deleteTimeout":"315576000000s"}}`:                      "drain_node.delete_timeout",
		`{"nodeName":"n1","drainNode":{"maxGracePeriod":"0.9s"}}`:                              "drain_node.max_grace_period",
		`{"nodeName":"n1","drainNode":{"volumeTimeout":"0s"}}`:                                 "drain_node.volume_timeout",
		`{"nodeName":"n1","drainNode":{"loadBalancerHold":"0s"}}`:                              "drain_node.load_balancer_hold",
		`{"nodeName":"n1","drainNode":{"skipWaitForDeleteTimeout":"0s"}}`:                      "drain_node.skip_wait_for_delete_timeout",
		`{"nodeName":"n1","drainNode":{"podSelector":"a in"}}`:                                 "drain_node.pod_selector",
		`{"nodeName":"n1","drainNode":{"skipEviction":true}}`:                                  "drain_node.skip_eviction",
		`{"nodeName":"n1","drainNode":{"settleTime":"1s"}}`:                                    "drain_node.settle_time",
		`{"nodeName":"n1","drainNode":{"replaceFirst":true,"settleTime":"0s"}}`:                "drain_node.settle_time",
		`{"nodeName":"n1","drainNode":{"connectionDrain":"1s"}}`:                               "drain_node.connection_drain",
		`{"nodeName":"n1","drainNode":{"replaceFirst":true,"connectionDrain":"-1s"}}`:          "drain_node.connection_drain",
		`{"nodeName":"n1","drainNode":{"fallback":9}}`:                                         "drain_node.fallback",
		`{"nodeName":"n1","deleteNode":{"drain":{"deleteTimeout":"-1s"}}}`:                     "delete_node.drain.delete_timeout",
		`{"nodeName":"n1","drainNode":{"skipEviction":true,"fallback":2,"replaceFirst":true}}`: "drain_node.replace_first",

		`{"nodeName":"n1","taintNode":{}}`:                                                                                     "taint_node",
		`{"nodeName":"n1","taintNode":{"add":[{"key":"a"}]}}`:                                                                  "taint_node.add[0].effect",
		`{"nodeName":"n1","taintNode":{"add":[{"key":"a b","effect":"NoSchedule"}]}}`:                                          "taint_node.add[0].key",
		`{"nodeName":"n1","taintNode":{"add":[{"key":"a","value":"\n","effect":"NoSchedule"}]}}`:                               "taint_node.add[0].value",
		`{"nodeName":"n1","taintNode":{"remove":[{"key":"a"},{"key":"b","effect":"Never"}]}}`:                                  "taint_node.remove[1].effect",
		`{"nodeName":"n1","taintNode":{"remove":[{"key":"a"}],"ifReadyStatus":["Ready"]}}`:                                     "taint_node.if_ready_status[0]",
		`{"nodeName":"n1","taintNode":{"add":[{"key":"a","effect":"NoExecute"},{"key":"a","effect":"noexecute"}]}}`:            "taint_node.add[1]",
		`{"nodeName":"n1","taintNode":{"add":[{"key":"a","effect":"NoExecute"}],"remove":[{"key":"a","effect":"NoExecute"}]}}`: "taint_node.remove[0]",

		`{"drainPool":{"nodeSelector":" ","maxUnavailable":"1"}}`:                 "drain_pool.node_selector",
		`{"drainPool":{"nodeSelector":"a"}}`:                                      "drain_pool.max_unavailable",
		`{"drainPool":{"nodeSelector":"a","maxUnavailable":"0"}}`:                 "drain_pool.max_unavailable",
		`{"drainPool":{"nodeSelector":"a","maxUnavailable":"101%"}}`:              "drain_pool.max_unavailable",
		`{"nodeName":"n1","drainPool":{"nodeSelector":"a","maxUnavailable":"1"}}`: "node_name",
		`{"nodeUid":"u","drainPool":{"nodeSelector":"a","maxUnavailable":"1"}}`:   "node_uid",

		`{"nodeName":"n1","dryRunWith":["n2"],"drainNode":{}}`:                "dry_run_with",
		`{"nodeName":"n1","dryRun":true,"dryRunWith":["N"],"drainNode":{}}`:   "dry_run_with[0]",
		`{"nodeName":"n1","drainNode":{"workloadTimeout":"1s"}}`:              "drain_node.workload_timeout",
		`{"nodeName":"n1","labelNode":{}}`:                                    "label_node",
		`{"nodeName":"n1","labelNode":{"set":{"a b":"c"}}}`:                   "label_node.set",
		`{"nodeName":"n1","labelNode":{"set":{"a":"b c"}}}`:                   "label_node.set[a]",
		`{"nodeName":"n1","labelNode":{"set":{"a":"b"},"remove":["a"]}}`:      "label_node.remove[0]",
		`{"nodeName":"n1","labelNode":{"remove":["Kubernetes.IO/hostname"]}}`: "label_node.remove[0]",

		`{"providerId":"p","inspectNodes":{}}`:                                                "provider_id",
		`{"inspectNodes":{"nodeSelector":"a in"}}`:                                            "inspect_nodes.node_selector",
		`{"inspectNodes":{"pageToken":"bjE"}}`:                                                "inspect_nodes.page_token",
		`{"inspectNodes":{"drain":{}}}`:                                                       "inspect_nodes.drain",
		`{"planRemoval":{"nodes":["n1"],"nodeSelector":"a"}}`:                                 "plan_removal.nodes",
		`{"planRemoval":{"nodes":["n1"],"addNodes":[{"count":1}]}}`:                           "plan_removal.add_nodes[0].like",
		`{"planRemoval":{"nodes":["n1"],"addNodes":[{"count":1,"like":"n"},{"count":1000}]}}`: "plan_removal.add_nodes[1].count",

		`{"nodeName":"n1","waitForNodes":{}}`:                                 "wait_for_nodes.condition",
		`{"waitForNodes":{"condition":1}}`:                                    "node_name",
		`{"nodeName":"n1","waitForNodes":{"condition":1,"nodeSelector":"a"}}`: "node_name",
		`{"waitForNodes":{"condition":3,"nodeSelector":" "}}`:                 "wait_for_nodes.node_selector",
		`{"waitForNodes":{"condition":2,"nodeSelector":"a"}}`:                 "wait_for_nodes.node_selector",
		`{"nodeName":"n1","waitForNodes":{"condition":1,"count":1}}`:          "wait_for_nodes.count",
		`{"nodeName":"n1","waitForNodes":{"condition":1,"bootId":"b"}}`:       "wait_for_nodes.boot_id",
		`{"nodeName":"n1","waitForNodes":{"condition":1,"timeout":"0s"}}`:     "wait_for_nodes.timeout",
	} {
		if bad, ok := errors.AsType[*spec.FieldError](spec.Validate(parse(t, text))); !ok || bad.Field != field {
			t.Errorf("%.100s: want an error about %s, got %v", text, field, bad)
		}
	}
}

func TestWhatALaterReleaseAddsIsUnsupportedAndNotIgnored(t *testing.T) {
	later := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	for name, add := range map[string]func(*sluicev1.ActionSpec){
		"a kind":        func(s *sluicev1.ActionSpec) { s.Kind = nil; s.ProtoReflect().SetUnknown(later) },
		"an option":     func(s *sluicev1.ActionSpec) { s.GetDeleteNode().GetDrain().ProtoReflect().SetUnknown(later) },
		"an enum value": func(s *sluicev1.ActionSpec) { s.GetDeleteNode().Drain.Fallback = 4 },
		"a field in a list": func(s *sluicev1.ActionSpec) {
			s.Kind = parse(t, valid[3]).GetKind()
			s.GetTaintNode().GetAdd()[0].ProtoReflect().SetUnknown(later)
		},
	} {
		s := parse(t, valid[2])
		add(s)
		if err := spec.Validate(s); !errors.Is(err, spec.ErrUnsupported) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	malformed := parse(t, valid[0])
	malformed.GetDrainNode().EvictionTimeout = &durationpb.Duration{Seconds: 1, Nanos: -1}
	if err := spec.Validate(malformed); err == nil || errors.Is(err, spec.ErrUnsupported) {
		t.Errorf("a malformed duration: got %v", err)
	}
}

func TestLimitsRoundDownToAtLeastOne(t *testing.T) {
	for text, want := range map[string]int{"3": 3, "10 %": 2, "1%": 1, "100%": 29, "40": 40} {
		if limit, err := spec.ParseLimit(text); err != nil || limit.Of(29) != want {
			t.Errorf("%q of 29: want %d, got %d, %v", text, want, limit.Of(29), err)
		}
	}
}

func FuzzValidate(f *testing.F) {
	for _, text := range valid {
		wire, err := proto.Marshal(parse(f, text))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wire)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var s sluicev1.ActionSpec
		if proto.Unmarshal(wire, &s) != nil {
			return
		}
		err := spec.Validate(&s)
		if bad, named := errors.AsType[*spec.FieldError](err); err != nil && (!named || !utf8.ValidString(bad.Error())) {
			t.Fatalf("the error cannot be sent, or names no field: %q", err)
		}
		if again := spec.Validate(spec.Normalize(&s)); (err == nil) != (again == nil) {
			t.Fatalf("%v, but once normalized %v", err, again)
		}
		if err == nil && spec.Kind(&s) == "" {
			t.Fatal("a spec with no kind passed")
		}
	})
}

func FuzzClip(f *testing.F) {
	f.Add("a\U0001F4BEb\xff", uint8(5))
	f.Add("short", uint8(5))
	f.Add("tiny", uint8(2))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		got := spec.Clip(text, int(limit))
		fits := utf8.ValidString(text) && len(text) <= int(limit)
		if !utf8.ValidString(got) || len(got) > int(limit) || fits && got != text {
			t.Fatalf("Clip(%q, %d) = %q", text, limit, got)
		}
	})
}
