//go:build browser

package browser

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// prod is the one cluster that has an agent.
const prod = "prod"

// markup would show an image, and run a script, if a page took it for HTML.
const markup = `<img src=x onerror="alert(1)"></td><b>bold</b>`

// stack is shared by all the tests. Those that pause the fleet or stop the server do not run in parallel.
var stack struct {
	cluster    *harness.Cluster
	server     *harness.Server
	browser    *Browser
	adminToken string

	admin    v1.AdminServiceClient
	fleet    v1.FleetServiceClient
	operator v1.OperatorServiceClient
	rollouts v1.RolloutServiceClient
	webhooks v1.WebhookServiceClient
}

// program is TestMain's TB. A server that a test restarts has to outlive that test.
var program harness.TB

func TestMain(m *testing.M) {
	os.Exit(harness.Main(func(t harness.TB) {
		program = t
		startStack(t)
		if m.Run() != 0 {
			t.Errorf("some tests have failed")
		}
	}))
}

func startStack(t harness.TB) {
	stack.browser, stack.cluster, stack.adminToken = Start(t), harness.NewCluster(t), rand.Text()
	tokenFile := filepath.Join(t.TempDir(), "token")
	harness.Check(t, os.WriteFile(tokenFile, []byte(stack.adminToken), 0o600))
	stack.server = harness.StartServer(t, harness.ServerOptions{
		Secure: true, Web: true, Args: []string{"--plaintext", "--admin-token-file", tokenFile, "--webhook-allow-networks", "127.0.0.1/32"},
	})
	conn := stack.server.Dial(t)
	stack.admin, stack.fleet, stack.operator = v1.NewAdminServiceClient(conn), v1.NewFleetServiceClient(conn), v1.NewOperatorServiceClient(conn)
	stack.rollouts, stack.webhooks = v1.NewRolloutServiceClient(conn), v1.NewWebhookServiceClient(conn)

	addCluster(t, prod, map[string]string{"env": "prod"})
	harness.StartAgent(t, stack.cluster, harness.AgentOptions{
		Server: stack.server.Addr, Cluster: prod, Policy: "maxConcurrentDrains: 1000\n",
		Args: []string{"--max-actions=100"}, Env: []string{"SLUICE_TOKEN=" + newToken(t, v1.Role_ROLE_AGENT, prod).GetSecret()},
	}).AwaitReady(t)
}

func asAdmin(t harness.TB) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+stack.adminToken)
}

func addCluster(t harness.TB, name string, labels map[string]string) {
	t.Helper()
	_, err := stack.admin.CreateCluster(asAdmin(t), &v1.CreateClusterRequest{Name: name, Labels: labels})
	harness.Check(t, err)
}

func newToken(t harness.TB, role v1.Role, clusters ...string) *v1.CreateTokenResponse {
	t.Helper()
	response, err := stack.admin.CreateToken(asAdmin(t), &v1.CreateTokenRequest{Name: "on-call", Role: role, Clusters: clusters})
	harness.Check(t, err)
	return response
}

func newTab(t *testing.T) *Tab { return stack.browser.NewTab(t, "http://"+stack.server.WebAddr) }

// visit opens a page with a new token.
func visit(t *testing.T, role v1.Role, path string) *Tab {
	t.Helper()
	tab := newTab(t)
	tab.Open(path)
	equal(t, "the status after signing in", signIn(tab, newToken(t, role).GetSecret()), http.StatusOK)
	return tab
}

func signIn(tab *Tab, secret string) int {
	tab.Eval(`document.querySelector("[name=token]").value = "` + secret + `"`)
	return tab.Follow("main button")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// wantText checks that markup is shown as it was written, and has made no element.
func wantText(t *testing.T, tab *Tab, selector string) {
	t.Helper()
	tab.Await(selector, markup)
	equal(t, "images in the page", tab.Count("main img"), 0)
}

// wantFit checks that the page does not scroll sideways on a phone.
func wantFit(t *testing.T, tab *Tab) {
	t.Helper()
	tab.Resize(390, 800)
	equal(t, "the width of "+tab.Eval("location.pathname"), tab.Eval("document.documentElement.scrollWidth"), "390")
	tab.Resize(1280, 800)
}

// scene is a node with the only pod of a workload, and a spare node.
type scene struct {
	*harness.Fixture
	t         *testing.T
	node, pod string
}

func newScene(t *testing.T) *scene {
	t.Helper()
	f := harness.NewFixture(t, stack.cluster)
	node, _ := f.Node("old"), f.Node("spare")
	return &scene{f, t, node, f.Deployment("web", node, 1)[0].Name}
}

// guard adds a PDB that never lets the pod go.
func (s *scene) guard() *scene {
	s.Budget("guard", "web", harness.MinAvailable("1"))
	return s
}

func (s *scene) clusterPage() string { return "/clusters/prod?selector=" + s.NodeSelector }

func (s *scene) drainPage() string { return "/clusters/prod/nodes/" + s.node + "/drain" }

func (s *scene) cordoned() bool { return s.GetNode(s.node).Spec.Unschedulable }

// startDrain uses the API. The drain is canceled when the test ends.
func (s *scene) startDrain(note string) string {
	s.t.Helper()
	drain := harness.Drain(s.node, &v1.DrainNode{EvictionTimeout: durationpb.New(time.Hour)})
	drain.Note = note
	response, err := stack.operator.CreateAction(asAdmin(s.t), &v1.CreateActionRequest{Cluster: prod, Spec: drain})
	harness.Check(s.t, err)
	id := response.GetAction().GetId()
	s.t.Cleanup(func() {
		_, err := stack.operator.CancelAction(asAdmin(program), &v1.CancelActionRequest{Id: id})
		harness.Check(s.t, err)
	})
	return id
}

func (s *scene) actions() []*v1.Action {
	s.t.Helper()
	response, err := stack.operator.ListActions(asAdmin(s.t), &v1.ListActionsRequest{Cluster: prod, NodeName: s.node})
	harness.Check(s.t, err)
	return response.GetActions()
}

// result waits for the node's latest action to end.
func (s *scene) result() (status *v1.Status) {
	s.t.Helper()
	harness.Eventually(s.t, "the action to end", func() bool {
		status = s.actions()[0].GetStatus()
		return spec.Final(status.GetState())
	})
	return status
}
