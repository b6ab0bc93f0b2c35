//go:build linux && realnodes

// Traffic moves a web server under load with each way to drain, on real nodes,
// and prints the requests that were lost. docs/development.md has the method.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodes"
	"github.com/sluice/sluice/test/traffic"
)

var methods = []traffic.Method{traffic.Control, traffic.ConnectionDrain, traffic.ReplaceFirst, traffic.Kubectl}

func main() {
	rounds := flag.Int("moves", 10, "how often to move with each method")
	traceAll := flag.Bool("trace", false, "also trace the moves that lose nothing")
	prioritize := flag.Bool("prioritize", false, "give the control plane and the client's kube-proxy the CPU before the nodes, as the test does")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, "usage: traffic [flags] [METHOD...]\nmethods (by default all):")
		for _, m := range methods {
			fmt.Fprint(os.Stderr, " ", m.Name)
		}
		fmt.Fprintln(os.Stderr)
		flag.PrintDefaults()
	}
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(methods), func(m traffic.Method) bool {
		return flag.NArg() > 0 && !slices.Contains(flag.Args(), m.Name)
	})
	if *rounds < 1 || len(chosen) < flag.NArg() {
		flag.Usage()
		os.Exit(2)
	}

	os.Exit(harness.Main(func(t harness.TB) {
		s := nodes.Install(t)
		if *prioritize {
			s.PrioritizeEndpoints(t)
		}
		web := traffic.Deploy(t, s, harness.NewFixture(t, s.Cluster.Cluster))
		moves := make([][]traffic.Move, len(chosen))
		// The methods take turns, so that a busy minute does not fall on one of them.
		for round := range *rounds {
			for i, method := range chosen {
				move := web.Move(t, method)
				moves[i] = append(moves[i], move)
				fmt.Printf("move %d, %v\n", round+1, move)
				if *traceAll && move.Lost() == 0 {
					fmt.Println(move.Trace())
				}
			}
		}
		harness.Check(t, printTable(moves))
	}))
}

func printTable(byMethod [][]traffic.Move) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMETHOD\tSENT\tLOST\tLOST IN EACH MOVE")
	for _, moves := range byMethod {
		var sent, lost int
		var each []string
		for _, move := range moves {
			sent, lost, each = sent+len(move.Requests), lost+move.Lost(), append(each, strconv.Itoa(move.Lost()))
		}
		name := cmp.Or(strings.Join(moves[0].Method.Command, " "), "no drain")
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\n", name, sent, lost, strings.Join(each, " "))
	}
	return table.Flush()
}
