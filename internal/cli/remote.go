package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	defaultCluster = "default"
	// callTimeout bounds everything but the wait for an action's result.
	callTimeout  = 30 * time.Second
	probeTimeout = 10 * time.Second
	// bigPage is asked for when all pages are wanted. Servers may give fewer.
	bigPage = 500
	// mostClusters is how many clusters an error names.
	mostClusters = 10
)

// A remote is a server as the flags, the environment and the config file describe it, in that order of precedence.
type remote struct {
	options    transport.ClientOptions
	cluster    string
	configPath string
	flags      *pflag.FlagSet
	// clusterChosen is false if cluster is only the default.
	clusterChosen bool
	// allClusters is -A, for the commands that have it.
	allClusters bool
}

// clusterOrAll is empty with -A, as the FleetService takes it. Otherwise it is valid only once configure has read the config file.
func (r *remote) clusterOrAll() string {
	if r.allClusters {
		return ""
	}
	return r.cluster
}

// addRemote gives a command the flags for reaching a server.
func addRemote(command *cobra.Command) *remote {
	r := &remote{flags: command.Flags()}
	addFlags(command, connectionFlags, func(flags *pflag.FlagSet) {
		r.options.AddFlags(flags)
		flags.StringVar(&r.configPath, "config", "", "`file` with the server and token (default ~/.config/sluice/config.yaml)")
	})
	return r
}

// addClusterRemote is addRemote for commands that work within one cluster.
func addClusterRemote(command *cobra.Command) *remote {
	r := addRemote(command)
	addFlags(command, connectionFlags, func(flags *pflag.FlagSet) {
		flags.StringVar(&r.cluster, "cluster", defaultCluster, "`name` of the cluster")
	})
	_ = command.RegisterFlagCompletionFunc("cluster", complete(r.knownClusters))
	return r
}

// configure fills in from the config file what neither a flag nor the environment has set.
func (r *remote) configure(ctx context.Context) error {
	file, err := interruptibly(ctx, func() (config, error) { return loadConfig(r.configPath) })
	if err != nil {
		return usageError{err}
	}
	r.clusterChosen = r.flags.Changed("cluster") || file.cluster != ""
	if !r.flags.Changed("cluster") {
		r.cluster = cmp.Or(file.cluster, defaultCluster)
	}
	o := &r.options
	o.Server = cmp.Or(o.Server, file.Server)
	if file.Server != "" && file.Server != o.Server {
		return nil // The file's credentials are for its own server, and are not sent to another.
	}
	if o.Token == "" && o.TokenFile == "" {
		o.Token, o.TokenFile = file.Token, file.TokenFile
	}
	if !r.flags.Changed("plaintext") {
		o.Plaintext = file.Plaintext
	}
	o.CAFile = cmp.Or(o.CAFile, file.CAFile)
	o.CertFile = cmp.Or(o.CertFile, file.CertFile)
	o.KeyFile = cmp.Or(o.KeyFile, file.KeyFile)
	o.ServerName = cmp.Or(o.ServerName, file.ServerName)
	return nil
}

// with runs use on a connection that is known to work. Calls are retried for a
// long time, so without this check a mistyped address would look like a hang.
func (r *remote) with(ctx context.Context, use func(*grpc.ClientConn) error) error {
	if err := r.configure(ctx); err != nil {
		return err
	}
	conn, err := transport.Dial(r.options)
	if err != nil {
		return usageError{err}
	}
	defer func() { _ = conn.Close() }()

	probe, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Any answer will do, "unimplemented" and "unauthenticated" included.
	_, err = grpc_health_v1.NewHealthClient(conn).Check(probe, &grpc_health_v1.HealthCheckRequest{})
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		return fmt.Errorf("cannot reach %s: %w", r.options.Server, err)
	}
	return r.withClusterNames(ctx, conn, use(conn))
}

// withClusterNames adds the choices to an error about a cluster that does not exist, or that the token does not cover.
func (r *remote) withClusterNames(ctx context.Context, conn *grpc.ClientConn, err error) error {
	if code := status.Code(err); code != codes.NotFound && code != codes.PermissionDenied || !strings.Contains(err.Error(), `cluster "`) {
		return err
	}
	switch names, flag := clusterNames(ctx, conn), r.flags.Lookup("cluster"); {
	case len(names) == 0:
		return err
	case flag == nil || headingOf(flag) != connectionFlags: // Such as conformance, which must not be pointed at a real cluster.
		return fmt.Errorf("%w; your clusters are %s", err, abridge(names, mostClusters))
	default:
		return fmt.Errorf("%w; your clusters are %s; pick one with --cluster", err, abridge(names, mostClusters))
	}
}

// clusterNames returns the clusters that the token covers, or none if the backend cannot list them.
func clusterNames(ctx context.Context, conn *grpc.ClientConn) []string {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	clusters, _ := listClusters(ctx, sluicev1.NewAdminServiceClient(conn), "")
	return each(clusters, (*sluicev1.Cluster).GetName)
}

// commandLine returns a command that reaches the same server as this run did, ready to paste.
func (a *app) commandLine(r *remote, words ...string) string {
	line := append([]string{a.name}, words...)
	r.flags.VisitAll(func(flag *pflag.Flag) {
		switch value := flag.Value.String(); {
		case !a.typed[flag.Name] || headingOf(flag) != connectionFlags || flag.Name == "cluster": // A whole id needs no cluster.
		case value == flag.NoOptDefVal && value != "":
			line = append(line, "--"+flag.Name)
		default:
			line = append(line, "--"+flag.Name+"="+shellQuote(value))
		}
	})
	return strings.Join(line, " ")
}

func shellQuote(word string) string {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:"
	if word != "" && strings.Trim(word, safe) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// withCallTimeout bounds a call that the client would otherwise retry for ever.
func withCallTimeout[T any](ctx context.Context, id string, call func(context.Context, string) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx, id)
}

// collect gathers pages until there are no more, or it has the most items asked for. Zero is no limit.
func collect[T any](most int, page func(token string) (items []T, next string, err error)) (all []T, more bool, err error) {
	for token := ""; ; {
		items, next, err := page(token)
		if err != nil {
			return nil, false, err
		}
		all = append(all, items...)
		if most > 0 && len(all) >= most {
			return all[:most], next != "" || len(all) > most, nil
		}
		token = next
		if token == "" {
			return all, false, nil
		}
	}
}
