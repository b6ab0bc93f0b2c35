// Bench measures drains through the real server and agent on the local cluster,
// beside kubectl drain and a tuned use of its library. docs/performance.md has
// the method; with -save, its tables and chart are rewritten from the results.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/sluice/sluice/test/harness"
)

type options struct {
	runs   int
	rivals bool
}

// A scenario gets a cluster of its own, and fills in its part of the results.
type scenario struct {
	name string
	run  func(harness.TB, options, *results)
}

func scenarios() []scenario {
	var all []scenario
	for _, w := range workloads {
		all = append(all, scenario{w.name, w.compare})
	}
	return append(all,
		scenario{"blocked", measureBlocked},
		scenario{"latency", measureLatency},
		scenario{"fleet", measureFleet},
		scenario{"idle", measureIdle},
		scenario{"scale", measureScale},
		scenario{"rollout", measureRollout},
		scenario{"rollout-cost", measureRolloutCost},
	)
}

func main() {
	var names []string
	for _, s := range scenarios() {
		names = append(names, s.name)
	}
	var o options
	flag.IntVar(&o.runs, "runs", 3, "how often to repeat each drain")
	flag.BoolVar(&o.rivals, "rivals", true, "also run kubectl and the library")
	save := flag.Bool("save", false, "update the scenarios' figures in docs/")
	onLarge := flag.Bool("large", false, "in place of the scenarios, measure the agent's cost on large clusters")
	nodes := flag.Int("nodes", 0, "with -large: use only a cluster of this many nodes")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: bench [flags] [SCENARIO...]\nscenarios (by default all): %s\n", strings.Join(names, " "))
		flag.PrintDefaults()
	}
	flag.Parse()

	switch unknown := slices.IndexFunc(flag.Args(), func(name string) bool { return !slices.Contains(names, name) }); {
	case unknown >= 0:
		refuse(fmt.Sprintf("there is no scenario %q", flag.Arg(unknown)))
	case o.runs < 1:
		refuse("-runs must be at least 1")
	case *save && !o.rivals:
		refuse("-save needs the rivals")
	case *onLarge && (*save || flag.NArg() > 0):
		refuse("-large takes neither -save nor a scenario")
	case *nodes != 0 && (!*onLarge || *nodes < 200 || *nodes%100 != 0):
		refuse("-nodes needs -large, and a multiple of 100 from 200")
	case runtime.GOOS != "linux":
		refuse("the benchmark reads CPU time and memory from Linux's /proc")
	}

	os.Exit(harness.Main(func(t harness.TB) {
		r := results{Machine: describeMachine(t)}
		if *onLarge {
			sizes := largeSizes
			if *nodes != 0 {
				sizes = []int{*nodes}
			}
			fmt.Print("\nMachine: ", r.Machine, ".\n", measureLarge(t, sizes))
			return
		}
		for _, s := range scenarios() {
			if flag.NArg() == 0 || slices.Contains(flag.Args(), s.name) {
				t.Logf("%s:", s.name)
				harness.Scope(t, func(t harness.TB) { s.run(t, o, &r) })
			}
		}
		fmt.Print("\n", r.report())
		if *save {
			harness.Check(t, publish(harness.Root(t), r))
		}
	}))
}

func refuse(why string) {
	fmt.Fprintln(os.Stderr, "bench:", why)
	flag.Usage()
	os.Exit(2)
}
