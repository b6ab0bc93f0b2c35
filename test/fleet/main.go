// Command fleet measures sluice-server under a fleet of simulated agents, on
// SQLite and on PostgreSQL. It reads CPU and memory from Linux's /proc.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/postgres"
)

type settings struct {
	// server is the program to measure, and against names another to compare it with.
	server, against           string
	databases, parts          []string
	clusters, rate            int
	idle, load, step, flatOut time.Duration
	history, samples          int
	backlog                   backlogSettings
	screens                   screenSettings
}

var parts = map[string]func(harness.TB, settings, database, io.Writer){
	"load": measureLoad, "history": measureHistory, "compare": measureRatio, "backlog": measureBacklog, "screens": measureScreens,
}

func main() {
	s := settings{backlog: fullBacklog, screens: fullScreens}
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), "Usage: fleet [flags] [load | history | compare | backlog | screens]...\n"+
			"With no measurement named, it makes those of -parts.\n")
		flag.PrintDefaults()
	}
	databases := flag.String("databases", "sqlite,postgres", "which databases to measure")
	named := flag.String("parts", "load,history", "which measurements to make; -against adds compare")
	flag.StringVar(&s.server, "server", "", "the sluice-server to measure, as a program's path or a git revision (default: this checkout's)")
	flag.StringVar(&s.against, "against", "", "another sluice-server, as a program's path or a git revision, whose throughput to compare with")
	flag.IntVar(&s.clusters, "clusters", 10_000, "long-polling clusters, each on its own TLS connection")
	flag.IntVar(&s.rate, "rate", 200, "actions a second")
	flag.DurationVar(&s.idle, "idle", 50*time.Second, "how long to measure the idle fleet; two polls store each agent's last-seen time once")
	flag.DurationVar(&s.load, "load", 90*time.Second, "how long to hold -rate; it should span several garbage collections")
	flag.DurationVar(&s.step, "step", 8*time.Second, "how long to hold each higher rate; 0 tries none")
	flag.DurationVar(&s.flatOut, "flat-out", 30*time.Second, "how long to send as many actions as the server takes")
	flag.IntVar(&s.history, "history", 1_000_000, "finished actions to compare with 1,000")
	flag.IntVar(&s.samples, "samples", 500, "calls of each kind in that comparison")
	flag.IntVar(&s.screens.samples, "screen-samples", s.screens.samples, "loads of each screen and list, at each size of fleet")
	flag.Parse()
	s.databases, s.parts = strings.Split(*databases, ","), flag.Args()
	if len(s.parts) == 0 {
		s.parts = strings.Split(*named, ",")
	}
	if s.against != "" && !slices.Contains(s.parts, "compare") {
		s.parts = append(s.parts, "compare")
	}
	// The simulated fleet shares the machine, so its collector should keep out of the figures.
	debug.SetGCPercent(400)
	os.Exit(harness.Main(func(t harness.TB) { run(t, s, os.Stdout) }))
}

func run(t harness.TB, s settings, out io.Writer) {
	for _, part := range s.parts {
		switch {
		case parts[part] == nil:
			t.Fatalf("%q is not load, history, compare, backlog or screens; flags go before those names", part)
		case part == "compare" && (s.against == "" || s.flatOut <= 0):
			t.Fatalf("compare needs -against, and a -flat-out above 0")
		}
	}
	s.server = serverProgram(t, s.server)
	if s.against != "" {
		s.against = serverProgram(t, s.against)
	}
	fmt.Fprintf(out, "Machine: %d cores, %.0f GiB, %s/%s, shared by the server, the database and the simulated fleet\n",
		runtime.NumCPU(), procKiB(t, "/proc/meminfo", "MemTotal")/(1<<20), runtime.GOOS, runtime.GOARCH)
	for _, name := range s.databases {
		for _, part := range s.parts {
			harness.Scope(t, func(t harness.TB) {
				db := startDatabase(t, name)
				fmt.Fprintf(out, "\n%s, %s\n", name, part)
				parts[part](t, s, db, out)
			})
		}
	}
}

// database makes empty databases of one kind, with its default, durable settings.
type database struct {
	postgres *postgres.Server // nil for SQLite.
}

func startDatabase(t harness.TB, name string) database {
	if name == "sqlite" {
		return database{}
	}
	if name != "postgres" {
		t.Fatalf("-databases: %q is neither sqlite nor postgres", name)
	}
	server, err := postgres.Start(t.Context())
	harness.Check(t, err)
	t.Cleanup(server.Stop)
	return database{server}
}

func (d database) create(t harness.TB) string {
	if d.postgres == nil {
		return filepath.Join(t.TempDir(), "sluice.db")
	}
	url, err := d.postgres.NewDatabase(t.Context())
	harness.Check(t, err)
	return url
}

// percentile returns the value that this share of the samples does not exceed, in milliseconds.
func percentile(samples []time.Duration, share float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[min(int(share*float64(len(sorted))), len(sorted)-1)].Seconds() * 1000
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "missed"
}
