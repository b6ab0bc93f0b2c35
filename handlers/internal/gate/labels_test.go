package gate

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/base/spec"
)

// checkUnder returns the refusal of a request under a policy file, or "".
func checkUnder(t *testing.T, file string, r Request) string {
	t.Helper()
	p, err := policy.Parse([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	if err := (&Gate{policy: func() policy.Policy { return p }}).Check(r); err != nil {
		return err.Error()
	}
	return ""
}

// labelling is the request to set or to remove the keys, on a node that no rule protects now.
func labelling(keys ...string) Request {
	node := &corev1.Node{}
	node.Labels = map[string]string{"example.com/managed": "", "tier": "web"}
	return Request{Kind: spec.KindLabel, Node: node, Labels: keys}
}

func TestNoLabelThatAnythingReliesOnIsWritableWhateverThePrefixes(t *testing.T) {
	const protected = `protectedNodes: ["example.com/pool in (db)", "!example.com/managed", "tier!=web", "a=b,example.com/second"]` + "\n"
	for why, keys := range map[string][]string{
		"protectedNodes":  {"example.com/pool", "example.com/managed", "tier", "a", "example.com/second"},
		"opts a node out": {"sluice/skip-drain", "kubermatic.io/skip-eviction"},
		"relies on the labels": {
			corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion,
			corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelInstanceTypeStable, corev1.LabelNodeExcludeBalancers,
			"node-role.kubernetes.io/control-plane", "node-restriction.kubernetes.io/trusted", "storage.k8s.io/a", "node.cluster.x-k8s.io/pool",
			record.NodeKey, "sluice/anything", "karpenter.sh/nodepool", "karpenter.sh/do-not-disrupt", "karpenter.k8s.aws/instance-size",
			"eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool", "topology.gke.io/zone", "kubernetes.azure.com/agentpool",
		},
		"storage driver": {"topology.ebs.csi.aws.com/zone", "topology.topolvm.io/node", "csi.hetzner.cloud/location"},
	} {
		for _, key := range keys {
			// From the key's first letter to the whole of it.
			for _, prefix := range []string{key[:1], key[:max(strings.Index(key, "/")+1, 1)], key} {
				file := protected + `writableLabelPrefixes: [example.com/, "` + prefix + `"]`
				if got := checkUnder(t, file, labelling("example.com/free", key)); !strings.Contains(got, key+" is never writable") || !strings.Contains(got, why) {
					t.Errorf("%s under the prefix %s: got %q", key, prefix, got)
				}
			}
		}
	}
}

func TestOnlyLabelsUnderAPrefixAreWritable(t *testing.T) {
	for key, want := range map[string]bool{
		"example.com/a": true, "other.io/team-a": true, "team": true, "team-a": true, "notkubernetes.io/a": true,
		"example.com": false, "example.com.other.io/a": false, "a.example.com/a": false, "other.io/a": false, "teamwork.io/a": false,
	} {
		got := checkUnder(t, "writableLabelPrefixes: [example.com/, other.io/team-, team, notkubernetes.io/]", labelling(key))
		if (got == "") != want {
			t.Errorf("%s: got %q", key, got)
		}
		if got := checkUnder(t, "{}", labelling(key)); !strings.Contains(got, "writableLabelPrefixes") {
			t.Errorf("%s by default: got %q", key, got)
		}
	}
}

func TestALabelIsNoWayToDeleteADaemonSetsPod(t *testing.T) {
	r := labelling("example.com/a")
	r.Deselected = []*model.Pod{{Namespace: "storage", Name: "osd"}}
	for rule, want := range map[string]string{
		"": "", "protectedNamespaces: [storage]": "protectedNamespaces", "maxFallback: none": "maxFallback", "minEvictionTimeout: 1m": "minEvictionTimeout",
		"protectedNodes: [tier=web]": "protectedNodes",
	} {
		if got := checkUnder(t, "writableLabelPrefixes: [example.com/]\n"+rule, r); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("under %q: got %q", rule, got)
		}
	}
}

func TestAReleasedListOfActionsAllowsNoNewKind(t *testing.T) {
	const released = "actions: [drain, delete, taint, uncordon, drainPool, cordon]\nwritableLabelPrefixes: [example.com/]"
	for _, kind := range []string{spec.KindLabel, spec.KindInspect, spec.KindPlan, spec.KindWait} {
		if got := checkUnder(t, released, Request{Kind: kind}); !strings.Contains(got, "the policy's actions forbids") {
			t.Errorf("%s: got %q", kind, got)
		}
	}
}
