package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/base/logging"
	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/base/version"
	"github.com/sluice/sluice/internal/kubeclient"
)

// requestTimeout bounds each of this package's own requests.
const requestTimeout = 10 * time.Second

type options struct {
	link transport.ClientOptions
	log  logging.Options

	cluster    string
	kubeconfig string
	httpListen string
	policyFile string
	pod        types.NamespacedName
	maxActions int
	pollWait   time.Duration

	leaderElect   bool
	lease         types.NamespacedName
	leaseDuration time.Duration
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.link.AddFlags(flags)
	o.log.AddFlags(flags)
	flags.StringVar(&o.cluster, "cluster", "", "the backend's `name` for this cluster; optional where the token names it")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, else the pod's ServiceAccount)")
	flags.StringVar(&o.httpListen, "http-listen", "", "`address` for /healthz, /readyz and /metrics (default: not served)")
	flags.StringVar(&o.policyFile, "policy", "", "policy `file`, reloaded on change (default: the built-in policy)")
	flags.StringVar(&o.pod.Name, "pod-name", "", "`name` of the agent's own pod, which a drain evicts last")
	flags.StringVar(&o.pod.Namespace, "pod-namespace", "", "`namespace` of the agent's own pod")
	flags.IntVar(&o.maxActions, "max-actions", agent.DefaultMaxActions, "ask for no more actions while this many run")
	flags.DurationVar(&o.pollWait, "poll-wait", agent.DefaultPollWait, "how long each poll waits for work")
	flags.BoolVar(&o.leaderElect, "leader-elect", false, "work only while holding a Lease, so that several replicas can run")
	flags.StringVar(&o.lease.Name, "leader-elect-name", "sluice-agent", "`name` of the Lease")
	flags.StringVar(&o.lease.Namespace, "leader-elect-namespace", "", "`namespace` of the Lease (default: the pod's, else the kubeconfig's)")
	flags.DurationVar(&o.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits for a leader that has died")
}

func (o *options) validate() error {
	_, logErr := o.log.New(io.Discard)
	errs := []error{logErr}
	if o.maxActions < 1 {
		errs = append(errs, errors.New("--max-actions must be at least 1"))
	}
	if o.pollWait < time.Second || o.pollWait > time.Hour {
		errs = append(errs, errors.New("--poll-wait must be from 1s to 1h"))
	}
	if o.pod.Name != "" && o.pod.Namespace == "" {
		errs = append(errs, errors.New("--pod-name needs --pod-namespace"))
	}
	if o.lease.Name == "" {
		errs = append(errs, errors.New("--leader-elect-name must not be empty"))
	}
	return errors.Join(errs...)
}

// kubernetes returns the client configuration for the cluster, and the Lease in it. It never falls
// back on ~/.kube/config: a backend should not get to drain whichever cluster
// someone last pointed kubectl at.
func (o *options) kubernetes() (*rest.Config, types.NamespacedName, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{
		ExplicitPath: o.kubeconfig,
		Precedence:   filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)),
	}, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, o.lease, errors.New("no cluster to work on: set --kubeconfig, or run in a pod with a ServiceAccount")
	}
	if err != nil {
		return nil, o.lease, fmt.Errorf("load the kubeconfig: %w", err)
	}
	config.UserAgent = "sluice-agent/" + version.String()
	own, _, err := loader.Namespace()
	if err != nil {
		return nil, o.lease, fmt.Errorf("find the agent's namespace: %w", err)
	}
	return config, types.NamespacedName{Namespace: cmp.Or(o.lease.Namespace, o.pod.Namespace, own), Name: o.lease.Name}, nil
}

// countsConfigMap names the ConfigMap of the policy's hourly counts, which the agents that share a Lease share too.
func countsConfigMap(lease types.NamespacedName) types.NamespacedName {
	return types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name + "-counts"}
}

// clusterUID reads the nearest thing that a cluster has to an identity.
func clusterUID(ctx context.Context, api *kubeclient.Clientset) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespace, err := api.Core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read the UID of namespace kube-system: %w", err)
	}
	return string(namespace.UID), nil
}
