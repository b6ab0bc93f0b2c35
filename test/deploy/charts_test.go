package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

const agentChart, serverChart = "deploy/charts/sluice-agent", "deploy/charts/sluice-server"

// tool runs helm or kubectl at the top of the checkout, away from the user's own
// settings. Without a cluster it can reach none.
func tool(t *testing.T, c *harness.Cluster, name toolchain.Tool, args ...string) (string, error) {
	t.Helper()
	home := t.TempDir()
	env := []string{"HOME=" + home, "XDG_CONFIG_HOME=" + home, "XDG_CACHE_HOME=" + home, "XDG_DATA_HOME=" + home}
	if c != nil {
		env = append(env, "KUBECONFIG="+c.Admin.Kubeconfig)
	}
	return harness.Try(t, harness.Root(t), env, harness.Tool(t, name), args...)
}

func render(t *testing.T, chart string, flags ...string) []runtime.Object {
	t.Helper()
	out, err := tool(t, nil, toolchain.Helm, append([]string{"template", filepath.Base(chart), chart}, flags...)...)
	harness.Check(t, err)
	return harness.Decode(t, []byte(out))
}

func all[T runtime.Object](objects []runtime.Object) (found []T) {
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	harness.Check(t, err)
	return data
}

func TestTheChartsPassHelmsLint(t *testing.T) {
	t.Parallel()
	_, err := tool(t, nil, toolchain.Helm, "lint", "--strict", agentChart, serverChart)
	harness.Check(t, err)
}

func TestThePlainManifestsAreTheCharts(t *testing.T) {
	t.Parallel()
	root, fresh := harness.Root(t), t.TempDir()
	path := "PATH=" + filepath.Dir(harness.Tool(t, toolchain.Helm)) + ":" + os.Getenv("PATH")
	harness.Run(t, root, []string{path}, filepath.Join(root, "deploy/render.sh"), fresh)
	for _, name := range []string{"agent.yaml", "replace-first.yaml"} {
		if diff := cmp.Diff(string(read(t, root, "deploy/agent", name)), string(read(t, fresh, name))); diff != "" {
			t.Errorf("%s is stale; run make generate:\n%s", name, diff)
		}
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ chart, values, want string }{
		{agentChart, `rbac={"replacefirst":true}`, "replacefirst"},
		{agentChart, `policy={"maxUnavailible":3}`, "maxUnavailible"},
		{agentChart, `policy={"maxFallback":"nuke"}`, "maxFallback"},
		{agentChart, `policy={"minEvictionTimeout":30}`, "minEvictionTimeout"},
		{agentChart, `tolerations=[{"operator":"Exists"}]`, "must not tolerate the cordon"},
		{agentChart, `tolerations=[{"operator":"Exists","effect":"NoSchedule"}]`, "must not tolerate the cordon"},
		{agentChart, `tolerations=[{"key":"node.kubernetes.io/unschedulable","operator":"Exists"}]`, "must not tolerate the cordon"},
		{serverChart, `replicas=2`, "database.urlSecret"},
		{serverChart, `grpcPort=70000`, "grpcPort"},
		{serverChart, `web={"enable":true}`, "enable"},
		{serverChart, `web={"enabled":true,"port":7480}`, "web.port must differ"},
		{serverChart, `web={"ingress":{"host":"sluice.example.com"}}`, "web.enabled"},
		{serverChart, `tls={"plaintext":true,"clientCASecret":"ca"}`, "clientCASecret"},
		{agentChart, `server={"plaintext":true,"caSecret":"ca"}`, "caSecret"},
	} {
		_, err := tool(t, nil, toolchain.Helm, "template", tc.chart, "--set-json", tc.values)
		if err == nil {
			t.Errorf("%s was accepted", tc.values)
		} else if _, said, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(said, tc.want) {
			t.Errorf("%s: the refusal does not name %s: %s", tc.values, tc.want, said)
		}
	}
}

func TestEveryPolicyKeyPassesThroughTheChart(t *testing.T) {
	t.Parallel()
	want, err := policy.Parse([]byte("{maxUnavailable: 10%, maxConcurrentDrains: 3, minEvictionTimeout: 90s, protectedNodes: [], paused: true, " +
		"windows: [sat 22:00-24:00 Europe/Berlin], freezes: [{from: 2026-12-20, to: 2027-01-04, timeZone: UTC}], maxNodesPerHour: 20, " +
		"limits: [{nodes: pool=db, maxUnavailable: 1}], maxPendingPods: 0, deadlineDrainsPerHour: 5, deadNodeAfter: 15m}"))
	harness.Check(t, err)
	values, err := yaml.YAMLToJSON([]byte(want.String()))
	harness.Check(t, err)

	rendered := all[*corev1.ConfigMap](render(t, agentChart, "--set-json", "policy="+string(values)))[0]
	got, err := policy.Parse([]byte(rendered.Data["policy.yaml"]))
	if err != nil || got.String() != want.String() {
		t.Errorf("the agent would read %v (%v); want %v", got, err, want)
	}

	type schema struct{ Properties map[string]schema }
	var top schema
	var keys map[string]json.RawMessage
	harness.Check(t, json.Unmarshal(read(t, harness.Root(t), agentChart, "values.schema.json"), &top))
	harness.Check(t, json.Unmarshal(values, &keys))
	if diff := cmp.Diff(slices.Sorted(maps.Keys(keys)), slices.Sorted(maps.Keys(top.Properties["policy"].Properties))); diff != "" {
		t.Errorf("the policy's keys and the schema's differ:\n%s", diff)
	}
}

func TestWithPostgreSQLTheServerHasReplicasAndNoVolume(t *testing.T) {
	t.Parallel()
	objects := render(t, serverChart, "--set", "database.urlSecret=pg,replicas=2")
	if len(all[*corev1.PersistentVolumeClaim](objects)) != 0 || len(all[*policyv1.PodDisruptionBudget](objects)) != 1 {
		t.Errorf("want a PDB and no claim among %v", objects)
	}
	database := all[*appsv1.Deployment](objects)[0].Spec.Template.Spec.Containers[0].Env[0]
	if database.Name != "SLUICE_DATABASE" || database.ValueFrom.SecretKeyRef.Name != "pg" {
		t.Errorf("the URL does not come from the Secret: %v", database)
	}
}

func TestTheWebListenerIsOffUnlessAskedFor(t *testing.T) {
	t.Parallel()
	// An upgrade with --reuse-values from a release without these values leaves them unset.
	for values, want := range map[string]string{
		"replicas=1": "",
		"web=null":   "",
		"web.enabled=true,web.port=null,web.ingress=null":   "--web-listen=:7444, pod 7444, https 7444 to web",
		"web.enabled=true,web.port=8080,tls.plaintext=true": "--web-listen=:8080, pod 8080, http 8080 to web",
	} {
		objects := render(t, serverChart, "--set", values)
		server := all[*appsv1.Deployment](objects)[0].Spec.Template.Spec.Containers[0]
		got := slices.DeleteFunc(server.Args, func(arg string) bool { return !strings.HasPrefix(arg, "--web") })
		for _, port := range server.Ports {
			if port.Name == "web" {
				got = append(got, fmt.Sprint("pod ", port.ContainerPort))
			}
		}
		for _, port := range all[*corev1.Service](objects)[0].Spec.Ports[1:] {
			got = append(got, fmt.Sprintf("%s %d to %s", *port.AppProtocol, port.Port, &port.TargetPort))
		}
		if ingresses := all[*networkingv1.Ingress](objects); strings.Join(got, ", ") != want || len(ingresses) > 0 {
			t.Errorf("%s: got %q and %v, want %q", values, got, ingresses, want)
		}
	}
}

func TestTheIngressLeadsToTheWebPortOverTLS(t *testing.T) {
	t.Parallel()
	objects := render(t, serverChart, "--set",
		"web.enabled=true,web.ingress.host=sluice.example.com,web.ingress.className=edge,web.ingress.tlsSecret=cert,web.ingress.annotations.a=b")
	ingress, service := all[*networkingv1.Ingress](objects)[0], all[*corev1.Service](objects)[0]
	want := networkingv1.IngressSpec{
		IngressClassName: new("edge"),
		TLS:              []networkingv1.IngressTLS{{Hosts: []string{"sluice.example.com"}, SecretName: "cert"}},
		Rules:            []networkingv1.IngressRule{{Host: "sluice.example.com"}},
	}
	want.Rules[0].HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{
		Path: "/", PathType: new(networkingv1.PathTypePrefix),
		Backend: networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{
			Name: service.Name, Port: networkingv1.ServiceBackendPort{Name: service.Spec.Ports[1].Name},
		}},
	}}}
	if diff := cmp.Diff(want, ingress.Spec); diff != "" || ingress.Annotations["a"] != "b" {
		t.Errorf("annotations %v, and spec (-want +got):\n%s", ingress.Annotations, diff)
	}
}

func TestThePlatformCanAssignTheUserAndGroup(t *testing.T) {
	t.Parallel()
	for _, chart := range []string{agentChart, serverChart} {
		assigned := &corev1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}}
		fixed, id := assigned.DeepCopy(), new(int64(65532))
		fixed.RunAsUser, fixed.RunAsGroup, fixed.FSGroup = id, id, id
		// An upgrade with --reuse-values from a release without this value leaves it unset.
		for value, want := range map[string]*corev1.PodSecurityContext{"true": assigned, "false": fixed, "null": fixed} {
			pod := all[*appsv1.Deployment](render(t, chart, "--set", "platformAssignsUser="+value))[0].Spec.Template.Spec
			if diff := cmp.Diff(want, pod.SecurityContext); diff != "" {
				t.Errorf("%s with platformAssignsUser=%s (-want +got):\n%s", chart, value, diff)
			}
			if container := pod.Containers[0].SecurityContext; container.RunAsUser != nil || container.RunAsGroup != nil {
				t.Errorf("%s fixes the container's user or group: %v", chart, container)
			}
		}
	}
}

func TestAnyChartVersionGivesValidLabelsAndImageTags(t *testing.T) {
	t.Parallel()
	// The second is cut to a label's 63 characters: at a dot in one chart, and just after it in the other.
	for _, version := range []string{"1.0.0+abc", "1.0.0+" + strings.Repeat("a.", 40) + "a"} {
		for _, chart := range []string{agentChart, serverChart} {
			dir := t.TempDir()
			_, err := tool(t, nil, toolchain.Helm, "package", chart, "--version", version, "--app-version", "v1.0.0+abc", "--destination", dir)
			harness.Check(t, err)
			out, err := tool(t, nil, toolchain.Helm, "template", filepath.Join(dir, filepath.Base(chart)+"-"+version+".tgz"))
			harness.Check(t, err)
			objects := harness.Decode(t, []byte(out))
			for _, object := range objects {
				labeled, err := meta.Accessor(object)
				harness.Check(t, err)
				for key, value := range labeled.GetLabels() {
					if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
						t.Errorf("%s has the label %s=%s: %v", labeled.GetName(), key, value, problems)
					}
				}
			}
			if got := all[*appsv1.Deployment](objects)[0].Spec.Template.Spec.Containers[0].Image; got != "sluice:v1.0.0_abc" {
				t.Errorf("%s has the image %s", chart, got)
			}
		}
	}
}

// The namespace enforces the restricted level, so the pods exist only if they meet it.
func TestKubectlApplyRunsTwoAgentsApartAndNotOnACordonedNode(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t)
	f := harness.NewFixture(t, c)
	want := []string{f.Node("a"), f.Node("b")}
	f.Node("cordoned", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	f.Deployment("proof-that-the-scheduler-knows-the-nodes", want[1], 1)

	_, err := tool(t, c, toolchain.Kubectl, "apply", "-k", "deploy/agent")
	harness.Check(t, err)
	var got []string
	for _, pod := range awaitPods(t, c, "sluice-agent", 2) {
		got = append(got, pod.Spec.NodeName)
		if *pod.Spec.Priority <= 0 {
			t.Errorf("%s has no priority", pod.Name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the agents run on %v; want %v", got, want)
	}
}

func awaitPods(t *testing.T, c *harness.Cluster, app string, count int) []corev1.Pod {
	t.Helper()
	var pods *corev1.PodList
	harness.Eventually(t, "the pods of "+app, func() bool {
		var err error
		pods, err = c.Client.CoreV1().Pods(harness.AgentNamespace).List(t.Context(), metav1.ListOptions{
			LabelSelector: "app.kubernetes.io/name=" + app, FieldSelector: "status.phase=Running",
		})
		return err == nil && len(pods.Items) == count
	})
	return pods.Items
}
