// Libdrain drains a node with kubectl's drain library, tuned as far as its
// options go: no client-side rate limit, and a refused eviction retried after
// one second instead of five. It is the strongest simple rival in the benchmark,
// and a module of its own so that the product does not depend on kubectl.
//
// It prints how long the drain took in nanoseconds, without its own start-up,
// as a controller that embeds the library would see it.
//
//	libdrain KUBECONFIG NODE
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kubectl/pkg/drain"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "libdrain:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return errors.New("usage: libdrain KUBECONFIG NODE")
	}
	config, err := clientcmd.BuildConfigFromFlags("", args[0])
	if err != nil {
		return err
	}
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	if _, err := client.Discovery().ServerVersion(); err != nil { // Opens the connection.
		return err
	}

	start := time.Now()
	helper := &drain.Helper{
		Ctx: ctx, Client: client, Out: io.Discard, ErrOut: io.Discard,
		GracePeriodSeconds: -1, IgnoreAllDaemonSets: true, Force: true,
		Timeout: 10 * time.Minute, EvictErrorRetryDelay: time.Second,
	}
	node, err := client.CoreV1().Nodes().Get(ctx, args[1], metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := drain.RunCordonOrUncordon(helper, node, true); err != nil {
		return err
	}
	if err := drain.RunNodeDrain(helper, node.Name); err != nil {
		return err
	}
	fmt.Println(time.Since(start).Nanoseconds())
	return nil
}
