package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	// fewClusters is how many the limited token covers.
	fewClusters = 10
	// mostStuckShown is how many stuck actions an overview has at most.
	mostStuckShown = 100
)

type fleetSize struct{ clusters, actions int }

type screenSettings struct {
	small, large fleetSize
	samples      int
	// limit is the greatest ratio of the large fleet's time to the small one's that passes.
	limit float64
}

var fullScreens = screenSettings{small: fleetSize{100, 1000}, large: fleetSize{10_000, 1_000_000}, samples: 100, limit: 2}

// A site is a server with a fleet's history, and the ways in which an operator looks at it.
type site struct {
	*backend
	db      database
	size    fleetSize
	trouble trouble

	browser *http.Client
	sluice  string
	env     []string
	// fleet has the admin's token, and limited a read token for fewClusters.
	fleet, limited sluicev1.FleetServiceClient
}

// A screen is one way to look. Its load fails unless it shows what it should.
type screen struct {
	name string
	// hasTarget is set if the run fails when it is too slow.
	hasTarget bool
	load      func(*site, harness.TB) error
}

var screens = []screen{
	{"first screen", true, (*site).firstScreen},
	{"sluice list -A", true, (*site).listCommand},
	{"GetOverview", false, (*site).overview},
	{"ListFleetActions", false, listing(&sluicev1.ListFleetActionsRequest{}, pageSize)},
	{"  failed", false, listing(&sluicev1.ListFleetActionsRequest{States: []sluicev1.State{sluicev1.State_STATE_FAILED}}, pageSize)},
	{"  stuck", false, listing(&sluicev1.ListFleetActionsRequest{Stuck: true}, unitOfTrouble.stuck)},
	{"  a common label", false, listing(&sluicev1.ListFleetActionsRequest{LabelSelector: "team=t3"}, pageSize)},
	{"  a rare, old label", false, listing(&sluicev1.ListFleetActionsRequest{LabelSelector: "ticket=4711"}, pageSize)},
	{"  a cluster label", false, listing(&sluicev1.ListFleetActionsRequest{ClusterSelector: "env=staging"}, pageSize)},
	{"  a token for 10 clusters", false, func(s *site, t harness.TB) error {
		return listAtLeast(t, s.limited, &sluicev1.ListFleetActionsRequest{}, pageSize)
	}},
	{"GetOverview, that token", false, func(s *site, t harness.TB) error {
		o, err := s.limited.GetOverview(t.Context(), &sluicev1.GetOverviewRequest{})
		return unless(err, len(o.GetBlockers()) == blockers, "%d blockers", len(o.GetBlockers()))
	}},
}

// measureScreens first gives both fleets the same trouble, so that only their size differs. Then
// it gives the large fleet as much for each cluster as the small one has, which makes its screens longer.
func measureScreens(t harness.TB, s settings, db database, out io.Writer) {
	o := s.screens
	small, large := startSite(t, s, db, o.small), startSite(t, s, db, o.large)
	fmt.Fprintf(out, "  %d clusters with %d finished actions, against %d with %d\n", o.small.clusters, o.small.actions, o.large.clusters, o.large.actions)

	compareAll := func() {
		for _, screen := range screens {
			if ratio := screen.compare(t, small, large, o.samples, out); screen.hasTarget && ratio > o.limit {
				t.Errorf("%s takes %.2f times as long in the large fleet; the target is at most %g", screen.name, ratio, o.limit)
			}
		}
	}

	small.addTrouble(t, o.small.clusters)
	large.addTrouble(t, o.small.clusters)
	fmt.Fprintf(out, "  medians with the same trouble in both: %s\n", large.trouble)
	compareAll()

	large.addTrouble(t, o.large.clusters)
	fmt.Fprintf(out, "  medians with trouble in proportion, so that the large fleet has %s\n", large.trouble)
	compareAll()
}

// compare alternates between the servers, so that the machine's noise falls on both. The first load of each is not timed.
func (c screen) compare(t harness.TB, small, large *site, samples int, out io.Writer) (ratio float64) {
	times := map[*site][]time.Duration{}
	for range samples + 1 {
		for _, s := range []*site{small, large} {
			start := time.Now()
			if err := c.load(s, t); err != nil {
				t.Fatalf("%s, with %d clusters: %v", c.name, s.size.clusters, err)
			}
			times[s] = append(times[s], time.Since(start))
		}
	}
	a, b := percentile(times[small][1:], 0.5), percentile(times[large][1:], 0.5)
	fmt.Fprintf(out, "    %-26s %8.2f ms %8.2f ms  %5.2f\n", c.name, a, b, b/a)
	return b / a
}

func startSite(t harness.TB, s settings, db database, size fleetSize) *site {
	webAddr := harness.FreeAddr(t)
	b := startBackend(t, s.server, db.create(t), "--web-listen", webAddr)
	b.WebAddr = webAddr
	b.edit(t, db, func(l *loader) {
		l.addClusters(size.clusters)
		l.addHistory(size)
	})
	var few []string
	for i := range fewClusters {
		few = append(few, siteCluster(i))
	}
	token, err := b.admin.CreateToken(t.Context(), &sluicev1.CreateTokenRequest{Role: sluicev1.Role_ROLE_READ, Clusters: few})
	harness.Check(t, err)
	return &site{
		backend: b, db: db, size: size, browser: b.signIn(t), sluice: harness.Binary(t, "sluice"),
		env:   []string{"SLUICE_SERVER=" + b.Addr, "SLUICE_CA_FILE=" + b.caFile, "SLUICE_TOKEN=" + b.secret, "XDG_CONFIG_HOME=" + t.TempDir()},
		fleet: sluicev1.NewFleetServiceClient(b.dial(t, b.secret)), limited: sluicev1.NewFleetServiceClient(b.dial(t, token.GetSecret())),
	}
}

// addTrouble spreads trouble to the first so many clusters.
func (s *site) addTrouble(t harness.TB, clusters int) {
	s.edit(t, s.db, func(l *loader) { l.addTrouble(s.trouble.stuck/unitOfTrouble.stuck, clusters/troubleSpan) })
	s.trouble = unitOfTrouble.times(clusters / troubleSpan)
	for _, screen := range screens {
		harness.Await(t, func() error { return screen.load(s, t) }) // Each client has to connect again.
	}
}

func (b *backend) signIn(t harness.TB) *http.Client {
	ca, err := os.ReadFile(b.caFile)
	harness.Check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	jar, err := cookiejar.New(nil)
	harness.Check(t, err)
	browser := &http.Client{Jar: jar, Timeout: harness.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	t.Cleanup(browser.CloseIdleConnections)
	_, err = fetch(t, browser, http.MethodPost, "https://"+b.WebAddr+"/sign-in", url.Values{"token": {b.secret}})
	harness.Check(t, err)
	return browser
}

func fetch(t harness.TB, browser *http.Client, method, address string, form url.Values) (string, error) {
	request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	if form != nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := browser.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), unless(err, response.StatusCode == http.StatusOK, "%s: %s", address, response.Status)
}

// unless returns the error if there is one, and otherwise complains unless all is well.
func unless(err error, well bool, format string, args ...any) error {
	if err != nil || well {
		return err
	}
	return fmt.Errorf("unexpected answer: "+format, args...)
}

func (s *site) firstScreen(t harness.TB) error {
	page, err := fetch(t, s.browser, http.MethodGet, "https://"+s.WebAddr+"/", nil)
	return unless(err, strings.Contains(page, "keep-4") && strings.Contains(page, "pool=blue"), "no blocker or no paused rollout in %s", page)
}

func (s *site) listCommand(t harness.TB) error {
	table, err := harness.Try(t, "", s.env, s.sluice, "list", "-A")
	return unless(err, strings.Count(table, "\ncluster-") == pageSize, "%s", table)
}

func (s *site) overview(t harness.TB) error {
	o, err := s.fleet.GetOverview(t.Context(), &sluicev1.GetOverviewRequest{})
	got := trouble{pausedRollouts: len(o.GetPausedRollouts()), silent: len(o.GetSilentClusters()), paused: len(o.GetPauses())}
	for _, blocker := range o.GetBlockers() {
		got.stuck += len(blocker.GetActions())
	}
	has := s.trouble
	return unless(err, got == trouble{min(has.stuck, mostStuckShown), min(has.pausedRollouts, pageSize), min(has.silent, pageSize), min(has.paused, pageSize)}, "%s", got)
}

func listing(request *sluicev1.ListFleetActionsRequest, least int) func(*site, harness.TB) error {
	return func(s *site, t harness.TB) error { return listAtLeast(t, s.fleet, request, least) }
}

func listAtLeast(t harness.TB, fleet sluicev1.FleetServiceClient, request *sluicev1.ListFleetActionsRequest, least int) error {
	request = proto.CloneOf(request)
	request.PageSize = pageSize
	page, err := fleet.ListFleetActions(t.Context(), request)
	return unless(err, len(page.GetActions()) >= least, "%d actions", len(page.GetActions()))
}
