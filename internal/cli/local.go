package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/cli/local"
)

// localOptions say how to run the agent's handlers in this process.
type localOptions struct {
	kubeconfigOptions

	enabled    bool
	policyPath string
}

func (a *app) addLocal(command *cobra.Command) *localOptions {
	o := &localOptions{}
	addFlags(command, localFlags, func(flags *pflag.FlagSet) {
		flags.BoolVar(&o.enabled, "local", a.plugin, "act through a kubeconfig, with no server or agent; kubectl's global flags, such as --as and -v, then work too")
		flags.StringVar(&o.path, "kubeconfig", "", "kubeconfig `file` (default: as for kubectl)")
		flags.StringVar(&o.overrides.CurrentContext, "context", "", "`name` of the kubeconfig's context")
		flags.StringVar(&o.policyPath, "policy", "", "policy `file` to obey (default: the default policy)")
	})
	addFlags(command, kubectlFlags, o.addKubectlFlags)
	return o
}

// checkMode refuses a flag that picks a cluster or an identity in the mode that is not in use.
// To ignore it would be to act on some other cluster, or as someone else.
func (s *access) checkMode() error {
	if !s.local.enabled {
		if s.typed["token"] {
			return usagef("--token is for Kubernetes, and only applies with --local; give a Sluice server's token in SLUICE_TOKEN or --token-file")
		}
		if flag := cmp.Or(s.firstTyped(s.remote.flags, localFlags), s.firstTyped(s.remote.flags, kubectlFlags)); flag != "" {
			return usagef("--%s only applies with --local", flag)
		}
		return nil
	}
	if flag := s.firstTyped(s.remote.flags, connectionFlags); flag != "" {
		return usagef("--%s is for a Sluice server, and this action is local: "+
			"pick a Kubernetes cluster with --context, --kube-cluster or --kube-server, or use the Sluice server with --local=false", flag)
	}
	return nil
}

// verbose reports whether client-go is to log on stderr.
func (s *access) verbose() bool { return s.typed["v"] || s.typed["vmodule"] }

// connectLocally returns handlers in this process, and says which cluster they reach.
func (s *access) connectLocally(ctx context.Context) (runner *local.Runner, where string, err error) {
	rules := policy.Default()
	if s.local.policyPath != "" {
		rules, err = interruptibly(ctx, func() (policy.Policy, error) { return policy.Load(s.local.policyPath) })
		if err != nil {
			return nil, "", usageError{err}
		}
	}
	if !s.verbose() {
		klog.SetLogger(logr.Discard())
	}
	config, err := interruptibly(ctx, func() (config *rest.Config, err error) {
		config, where, err = s.local.restConfig()
		return config, err
	})
	if err != nil {
		return nil, "", usageError{err}
	}
	if err := probeKubernetes(ctx, config); err != nil {
		return nil, "", fmt.Errorf("cannot use %s: %w", where, err)
	}
	// The handlers get no log: the status says all that the user needs, and a log would tear the live view.
	handler, err := handlers.New(handlers.Options{Config: config, Policy: func() policy.Policy { return rules }})
	if err != nil {
		return nil, "", err
	}
	return local.New(handler), where, nil
}

// probeKubernetes fails quickly where the handlers, made for an agent, would wait for the API server to come back.
func probeKubernetes(ctx context.Context, config *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return client.RESTClient().Get().AbsPath("/api").Timeout(callTimeout).Do(ctx).Error()
}

func (o *localOptions) nodes(ctx context.Context) ([]string, error) {
	klog.SetLogger(logr.Discard())
	config, _, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes, err := client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return each(nodes.Items, func(node metav1.PartialObjectMetadata) string { return node.Name }), nil
}
