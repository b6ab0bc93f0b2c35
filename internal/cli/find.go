package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// mostMatches is how many ids an error about an ambiguous prefix lists.
	mostMatches    = 5
	searchesAtOnce = 16
)

// findAll returns each action that the ids name, once.
func (r *remote) findAll(ctx context.Context, conn *grpc.ClientConn, ids []string) ([]*sluicev1.Action, error) {
	var actions []*sluicev1.Action
	for _, id := range ids {
		action, err := r.find(ctx, conn, id)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(actions, func(other *sluicev1.Action) bool { return other.GetId() == action.GetId() }) {
			actions = append(actions, action)
		}
	}
	return actions, nil
}

// find returns the action with that id, or the only one whose id starts with it. A prefix is looked
// up in the current cluster and then, unless the user chose that cluster, in all that the token covers. -A skips the first step.
func (r *remote) find(ctx context.Context, conn *grpc.ClientConn, id string) (*sluicev1.Action, error) {
	if id == "" { // It would be a prefix of every id.
		return nil, usagef("the id is empty")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	exact, err := sluicev1.NewOperatorServiceClient(conn).GetAction(ctx, &sluicev1.GetActionRequest{Id: id})
	if code := status.Code(err); code != codes.NotFound && code != codes.InvalidArgument {
		return exact.GetAction(), err
	}
	matches, where, err := r.searchPrefix(ctx, conn, id)
	switch {
	case err != nil:
		return nil, fmt.Errorf("no action has the id %q, and looking for it in %s: %w", id, where, err)
	case len(matches) == 0:
		return nil, fmt.Errorf("no action in %s has an id that starts with %q", where, id)
	case slices.ContainsFunc(matches, func(action *sluicev1.Action) bool { return !strings.HasPrefix(action.GetId(), id) }):
		return nil, fmt.Errorf("no action has the id %q, and this server cannot look up the start of one", id)
	case len(matches) > 1:
		return nil, usagef("%q is the start of several ids: %s", id, abridge(each(matches, (*sluicev1.Action).GetId), mostMatches))
	}
	return matches[0], nil
}

// searchPrefix returns the first few actions whose ids start with the prefix, and says where it has looked.
func (r *remote) searchPrefix(ctx context.Context, conn *grpc.ClientConn, prefix string) (matches []*sluicev1.Action, where string, err error) {
	if !r.allClusters {
		where = fmt.Sprintf("cluster %q", r.cluster)
		matches, err = search(ctx, conn, []string{r.cluster}, prefix)
		if r.clusterChosen || len(matches) > 0 {
			return matches, where, err
		}
	}
	filter := &sluicev1.ListFleetActionsRequest{IdPrefix: prefix, PageSize: mostMatches + 1}
	found, _, fleetErr := listFleetActions(ctx, sluicev1.NewFleetServiceClient(conn), filter, mostMatches+1)
	if status.Code(fleetErr) != codes.Unimplemented || r.allClusters {
		return found, "the clusters that your token covers", r.needsFleet(fleetErr)
	}
	// An older server has to be asked about each cluster.
	if all := clusterNames(ctx, conn); len(all) > 0 {
		where = "clusters " + abridge(all, mostClusters)
		matches, err = search(ctx, conn, all, prefix)
	}
	return matches, where, err
}

// search returns the first few actions of each cluster whose ids start with the prefix.
func search(ctx context.Context, conn *grpc.ClientConn, clusters []string, prefix string) ([]*sluicev1.Action, error) {
	found := make([][]*sluicev1.Action, len(clusters))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(searchesAtOnce)
	for i, cluster := range clusters {
		group.Go(func() (err error) {
			filter := &sluicev1.ListActionsRequest{Cluster: cluster, IdPrefix: prefix, PageSize: mostMatches + 1}
			found[i], _, err = listActions(ctx, conn, filter, mostMatches+1)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(found...), err
}

// onlyID returns the only id of a token or a webhook that starts with the prefix. Its
// errors do not repeat the prefix, which may be a secret or a URL pasted by mistake.
func onlyID(noun string, ids []string, prefix string) (string, error) {
	ids = slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, prefix) })
	switch len(ids) {
	case 0:
		return "", fmt.Errorf("no %s has such an id; '%s list' shows them", noun, noun)
	case 1:
		return ids[0], nil
	default:
		return "", usagef("that is the start of %d %ss' ids", len(ids), noun)
	}
}

// abridge lists the first few of the server's names, escaped.
func abridge(names []string, most int) string {
	if len(names) > most {
		names = append(names[:most:most], "...")
	}
	return view.Escape(strings.Join(names, ", "))
}
