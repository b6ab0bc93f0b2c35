package cli

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/sluice/sluice/internal/base/version"
)

// kubeconfigOptions say how to reach the Kubernetes API server, as kubectl's global flags do.
type kubeconfigOptions struct {
	path      string
	overrides clientcmd.ConfigOverrides
}

// addKubectlFlags adds kubectl's global flags, except the two that addLocal lists in the help.
func (o *kubeconfigOptions) addKubectlFlags(flags *pflag.FlagSet) {
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.CurrentContext.LongName = ""
	// --server and --cluster are the Sluice server's.
	names.ClusterOverrideFlags.APIServer.LongName, names.ClusterOverrideFlags.APIServer.ShortName = "kube-server", "s"
	names.ContextOverrideFlags.ClusterName.LongName = "kube-cluster"
	clientcmd.BindOverrideFlags(&o.overrides, flags, names)

	var logging flag.FlagSet
	klog.InitFlags(&logging)
	flags.AddGoFlag(logging.Lookup("v"))
	flags.AddGoFlag(logging.Lookup("vmodule"))
	flags.String("cache-dir", "", "has no effect: nothing is cached")
	flags.Duration("log-flush-frequency", 0, "has no effect: logs are not buffered")
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
}

// restConfig loads the kubeconfig as kubectl does, and says in words where it leads.
func (o *kubeconfigOptions) restConfig() (config *rest.Config, where string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &o.overrides)
	config, err = loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("--local needs a kubeconfig: give --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return nil, "", fmt.Errorf("kubeconfig: %w", err)
	}
	config, err = o.withIdentity(config)
	if err != nil {
		return nil, "", err
	}
	config.UserAgent = "sluice/" + version.String()
	if timeout := config.Timeout; timeout > 0 {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return requestTimeout{next, timeout} })
	}

	raw, _ := loader.RawConfig() // It has just been loaded, or there is none.
	where = config.Host
	if name := cmp.Or(o.overrides.CurrentContext, raw.CurrentContext); name != "" && o.overrides.ClusterInfo.Server+o.overrides.Context.Cluster == "" {
		where = "context " + name
	}
	if user := cmp.Or(config.Impersonate.UserName, o.overrides.Context.AuthInfo); user != "" {
		where += " as " + user
	}
	return config, where, nil
}

// withIdentity makes the identity flags count where client-go would drop them without a word: it sends
// no credentials over plain HTTP, applies few flags to a pod's service account, and sends the
// kubeconfig's certificate beside --token, though the API server then goes by the certificate.
func (o *kubeconfigOptions) withIdentity(config *rest.Config) (*rest.Config, error) {
	user := o.overrides.AuthInfo
	credentials := user.Token + user.Username + user.ClientCertificate
	if credentials+o.overrides.Context.AuthInfo != "" && !rest.IsConfigTransportTLS(*config) {
		return nil, fmt.Errorf("--user, --token, --username and --client-certificate need an https API server, not %s", config.Host)
	}
	impersonate := config.Impersonate
	if impersonate.UserName == "" {
		impersonate = rest.ImpersonationConfig{UserName: user.Impersonate, UID: user.ImpersonateUID, Groups: user.ImpersonateGroups}
	}
	if credentials != "" {
		keyFile := cmp.Or(user.ClientKey, config.KeyFile)
		config = rest.AnonymousClientConfig(config)
		config.BearerToken, config.Username, config.Password = user.Token, user.Username, user.Password
		if user.ClientCertificate != "" {
			config.CertFile, config.KeyFile = user.ClientCertificate, keyFile
		}
	}
	config.Impersonate = impersonate
	return config, nil
}

// requestTimeout applies --request-timeout. The handlers clear rest.Config.Timeout, because it would also end their watches.
type requestTimeout struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (t requestTimeout) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Has("watch") {
		return t.next.RoundTrip(request)
	}
	return (&http.Client{Transport: t.next, Timeout: t.timeout}).Do(request)
}
