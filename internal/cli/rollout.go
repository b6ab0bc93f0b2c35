package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/hook"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const noLocalRollouts = "a rollout needs a Sluice server, which keeps it going after this command ends; there is no --local for rollouts"

func (a *app) rolloutCommand() *cobra.Command {
	command := parent("rollout", "Replace or reboot a pool's nodes, a few at a time",
		a.rolloutStartCommand(), a.rolloutListCommand(), a.rolloutStatusCommand(),
		a.rolloutPauseCommand(), a.rolloutResumeCommand(), a.rolloutAbortCommand(), a.rolloutServeCommand())
	command.Long = `Replace or reboot a pool's nodes, a few at a time. The server runs a rollout,
so there is no --local. What has to be done to a machine is a task, which a
hook of yours carries out: see 'rollout serve --help'.`
	command.PersistentFlags().Bool("local", false, "")
	command.PersistentFlags().Lookup("local").Hidden = true
	return command
}

// A rolloutCall is what the rollout commands have in common.
type rolloutCall struct {
	*app

	remote   *remote
	format   *view.Format
	hookPath string

	// These are set inside connect. The hook is empty unless one was given.
	client   *client.Client
	narrator *view.Narrator
	hook     hook.Hook
}

func (a *app) addRolloutCall(command *cobra.Command, clusterUsage string) *rolloutCall {
	c := &rolloutCall{app: a, remote: addClusterRemote(command), format: addOutput(command)}
	cluster := command.Flags().Lookup("cluster")
	cluster.Usage, cluster.DefValue = clusterUsage, ""
	command.ValidArgsFunction = cobra.NoFileCompletions
	return c
}

// addRolloutByID is addRolloutCall for a command whose argument is a rollout's id.
func (a *app) addRolloutByID(command *cobra.Command) *rolloutCall {
	c := a.addRolloutCall(command, "look for the start of an id only in the cluster of this `name`")
	command.Args, command.ValidArgsFunction = needs("a rollout's id", 1, 1), complete(c.knownRollouts)
	return c
}

func (c *rolloutCall) addHook(command *cobra.Command, usage string) {
	command.Flags().StringVar(&c.hookPath, "hook", "", usage)
}

// connect checks what every rollout command takes, and runs use once the server is known to be reachable.
func (c *rolloutCall) connect(ctx context.Context, use func() error) (err error) {
	flags := c.remote.flags
	if local, _ := flags.GetBool("local"); local && c.typed["local"] {
		return usagef(noLocalRollouts)
	}
	if err := c.refuseEmpty(flags, "cluster", "hook", "selector", "window", "max-surge", "max-unavailable", "request-id"); err != nil {
		return err
	}
	if c.hookPath != "" {
		c.hook, err = hook.Find(c.hookPath)
		if err != nil {
			return usagef("--hook: cannot run %q: %w", c.hookPath, errors.Unwrap(err))
		}
	}
	err = c.remote.with(ctx, func(conn *grpc.ClientConn) error {
		c.narrator = view.NewNarrator(c.Err, c.Terminal)
		c.client = newClient(conn, c.narrator)
		return use()
	})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return fmt.Errorf("the server at %s does not offer rollouts; upgrade sluice-server", c.remote.options.Server)
	case err != nil && c.plugin && c.remote.options.Server == "":
		return usagef("%w\n%s", err, noLocalRollouts)
	}
	return err
}

// withRollout is connect for the rollout with that id, or the only one whose id starts with it.
func (c *rolloutCall) withRollout(ctx context.Context, id string, use func(id string) error) error {
	if id == "" { // It would be a prefix of every id.
		return usagef("the id is empty")
	}
	return c.connect(ctx, func() error {
		whole, err := c.findRollout(ctx, id)
		if err != nil {
			return err
		}
		return use(whole)
	})
}

func (c *rolloutCall) findRollout(ctx context.Context, id string) (string, error) {
	matches, _, err := c.listRollouts(ctx, &sluicev1.ListRolloutsRequest{IdPrefix: id}, mostMatches+1)
	if len(matches) == 1 && matches[0].GetId() == id { // A whole id needs no cluster.
		return id, nil
	}
	where := ""
	if err == nil && c.remote.clusterChosen {
		cluster := c.clusters()[0]
		where = fmt.Sprintf(" in cluster %q", cluster)
		matches, _, err = c.listRollouts(ctx, &sluicev1.ListRolloutsRequest{IdPrefix: id, Cluster: cluster}, mostMatches+1)
	}
	switch {
	case err != nil:
		return "", err
	case len(matches) == 0:
		return "", fmt.Errorf("no rollout%s has an id that starts with %q", where, id)
	case len(matches) > 1:
		return "", usagef("%q is the start of several ids: %s", id, abridge(each(matches, (*sluicev1.Rollout).GetId), mostMatches))
	}
	return matches[0].GetId(), nil
}

func (c *rolloutCall) listRollouts(ctx context.Context, filter *sluicev1.ListRolloutsRequest, most int) ([]*sluicev1.Rollout, bool, error) {
	return collect(most, func(token string) ([]*sluicev1.Rollout, string, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		filter.PageToken, filter.PageSize = token, int32(min(most, bigPage))
		page, err := c.client.ListRollouts(ctx, filter)
		return page.GetRollouts(), page.GetNextPageToken(), err
	})
}

func (c *rolloutCall) knownRollouts(ctx context.Context, prefix string) (ids []string, err error) {
	err = c.remote.with(ctx, func(conn *grpc.ClientConn) error {
		page, err := client.New(conn).ListRollouts(ctx, &sluicev1.ListRolloutsRequest{IdPrefix: prefix})
		ids = each(page.GetRollouts(), (*sluicev1.Rollout).GetId)
		return err
	})
	return ids, err
}

// clusters has at least one name, which may be empty.
func (c *rolloutCall) clusters() []string {
	return each(strings.Split(c.remote.cluster, ","), strings.TrimSpace)
}

// onlyCluster returns the one cluster that the user has chosen, or "" for all.
func (c *rolloutCall) onlyCluster() (string, error) {
	switch clusters := c.clusters(); {
	case !c.remote.clusterChosen:
		return "", nil
	case len(clusters) > 1:
		return "", usagef("--cluster: only 'rollout start' takes several clusters")
	default:
		return clusters[0], nil
	}
}

// command spells a command for the same server. Its words must be quoted already.
func (c *rolloutCall) command(words ...string) string { return c.commandLine(c.remote, words...) }

func (c *rolloutCall) printResult(r *sluicev1.Rollout) error {
	return c.printOne(*c.format, r, view.RolloutResult(r))
}

func (a *app) rolloutListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List rollouts, newest first", Args: needs("", 0, 0)}
	limit := command.Flags().Uint16("limit", 50, "the greatest `number` to list; 0 for all")
	c := a.addRolloutCall(command, "only the rollouts of the cluster of this `name`")

	command.RunE = func(command *cobra.Command, _ []string) error {
		return c.connect(command.Context(), func() error {
			cluster, err := c.onlyCluster()
			if err != nil {
				return err
			}
			rollouts, more, err := c.listRollouts(command.Context(), &sluicev1.ListRolloutsRequest{Cluster: cluster}, int(*limit))
			if err != nil {
				return err
			}
			err = printList(a, *c.format, "rollouts", rollouts, view.Rollouts)
			if more {
				a.sayf("These are the newest %d; --limit 0 lists all.", *limit)
			}
			return err
		})
	}
	return command
}

func (a *app) rolloutStatusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status ID",
		Short: "Show where a rollout stands, and what holds it up",
		Long: `Show where a rollout stands, and what holds it up. The start of an id is
enough, if unique. -o wide lists every node.`,
		Example: a.examples(`
sluice rollout status 3f2a
sluice rollout status 3f2a --watch`),
	}
	watch := command.Flags().BoolP("watch", "w", false, "follow it, and exit as 'rollout start' does")
	c := a.addRolloutByID(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		return c.withRollout(ctx, args[0], func(id string) error {
			if *watch {
				return c.followToSuccess(ctx, id, pausedByFailures)
			}
			r, err := withCallTimeout(ctx, id, c.client.GetRollout)
			if err != nil {
				return err
			}
			return a.printOne(*c.format, r, view.DescribeRollout(r, time.Now(), a.width(*c.format), *c.format == view.Wide, c.command))
		})
	}
	return command
}
