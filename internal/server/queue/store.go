package queue

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Store keeps records. A missing cluster or action is a RefusalError of kind NotFound.
type Store interface {
	// Update reads the selected records and runs fn, in a transaction that excludes
	// all others on the cluster. It returns nil only once the commit is durable.
	// Other clusters may be waiting to share that commit, so fn must not block.
	Update(ctx context.Context, cluster string, selection Selection, fn func(Tx) error) error

	// Now reads the clock that all replicas share.
	Now(ctx context.Context) (time.Time, error)
	// Get returns an action of any cluster.
	Get(ctx context.Context, id string) (*Record, error)
	// List returns matching actions, newest first. Like Changes, it leaves out queries.
	List(ctx context.Context, filter Filter) (Page, error)
	// Changes returns matching actions by rising revision.
	Changes(ctx context.Context, filter ChangeFilter) (Page, error)
	// Revisions returns the span of a cluster's history.
	Revisions(ctx context.Context, cluster string) (Revisions, error)
	// ClustersPending names the clusters that may have an action to deliver. A name may come twice.
	ClustersPending(ctx context.Context) ([]string, error)
	// Due returns, by cluster, the ids of up to limit records that are due by then, the longest overdue first.
	Due(ctx context.Context, by time.Time, limit int) (map[string][]string, error)
	// Prune deletes some of the actions that finished before then, and says how many.
	Prune(ctx context.Context, before time.Time) (int, error)

	// WriteJournal adds an entry for each of these clusters that has revisions which the journal lacks. Nil means every cluster.
	WriteJournal(ctx context.Context, clusters []string) error
	// JournalBounds returns the span of the journal's entries, which are numbered from 1 with no gaps.
	JournalBounds(ctx context.Context) (Revisions, error)
	// JournalChanges returns, in order, the actions whose latest revision is in a span. It sets Record.Entry.
	JournalChanges(ctx context.Context, span JournalSpan, limit int) (Page, error)
	// JournalPruned reports whether an entry of the span, or an action that may belong to it, has been pruned.
	JournalPruned(ctx context.Context, span JournalSpan) (bool, error)
	// PruneJournal deletes some of the entries that were written before then, and says how many.
	PruneJournal(ctx context.Context, before time.Time) (int, error)

	// Publish tells the other replicas of a change. It neither blocks nor promises delivery.
	Publish(Change)
	// Listen relays the other replicas' changes until ctx ends.
	Listen(ctx context.Context, hear func(Change))
}

// Selection says beforehand what a transaction reads, which lets a store lock and read in one round trip. At most
// one of IDs, RequestID and Claimable is set. Only Tx.Earlier and Tx.PassingPause read anything else.
type Selection struct {
	// IDs are distinct. Those that the cluster lacks are left out.
	IDs       []string
	RequestID string
	// Claimable selects, oldest first, up to Limit pending records that are not suspects and
	// that no earlier unfinished one on the same node holds up. It also reads Tx.Suspects, Tx.Queries and Tx.Superseding.
	Claimable bool
	// ReadOnly narrows Claimable to the actions that change nothing.
	ReadOnly bool
	// AlsoSuperseding goes with ReadOnly, which otherwise leaves Tx.Superseding empty.
	AlsoSuperseding bool
	Limit           int

	// Behind goes with IDs, and also reads Record.Behind.
	Behind bool
	// Urgent keeps the transaction from queueing behind those of its cluster that are not.
	Urgent bool
}

// Tx writes one cluster's records.
type Tx interface {
	// Now is the shared clock, read once the transaction had its turn.
	Now() time.Time
	// NowReadAt is when Now was read, by this process's own clock.
	NowReadAt() time.Time
	// Unfinished counts the pending and running actions.
	Unfinished() int
	// Selected returns the records that the transaction asked for.
	Selected() Page
	// Queries returns, oldest first, up to Limit pending records that Ask waits for.
	Queries() Page
	// Superseding returns, oldest first, up to Limit pending records that supersede and are not suspects.
	// Like Suspects, it leaves out those that a pause holds.
	Superseding() Page
	// Earlier returns, oldest first, the unfinished records with this spec.LockKey and a lower Position. It does
	// not see this transaction's writes. It costs a round trip, for which all who share the commit wait.
	Earlier(lockKey string, position int64) ([]*Record, error)
	// Suspects returns the first SuspectsAtOnce unfinished records that have at least SuspectLapses:
	// running before pending, then most lapses first, then oldest first.
	Suspects() []*Record
	// PausedBy says who has paused the cluster, and why. It is "" unless the cluster is paused.
	PausedBy() string
	// PassingPause replaces Selected in a claim on a paused cluster. It returns, oldest first, the pending records that are
	// neither new changes nor suspects, and that only new changes hold up. It costs a round trip, as Earlier does.
	PassingPause(limit int) (Page, error)
	// GoFirst puts an uncordon from PassingPause at the head of its line, until it ends.
	GoFirst(r *Record)
	// HeldBackAt is when an agent last asked for work while the cluster had suspects.
	HeldBackAt() time.Time
	SetHeldBackAt(time.Time)

	// Insert stores the transaction's one new record, and sets its Position and revision.
	Insert(r *Record)
	// Save stores an unfinished record's new state, and sets its revision.
	Save(r *Record) error
	// EndUndelivered is Save for records that were never delivered, and have all been given the same final status now.
	EndUndelivered(records []*Record) error
	// Delete removes a query, and leaves no gap in the history.
	Delete(r *Record)
	// Renew stores only Sequence, Deadline, Lapses and Lasted, which watchers do not see.
	Renew(r *Record)
}

// MaxPageBytes cuts a page short, so that a response built from it fits gRPC's default 4 MiB.
const MaxPageBytes = 3 << 20

// Page is the start of a query's result: at least one record if any matches.
type Page struct {
	Records []*Record
	More    bool
}

// Scope selects actions by their cluster and their labels. Zero values select all.
type Scope struct {
	Cluster string
	// Within has the clusters that the caller's token is limited to.
	Within                []string
	ClusterLabels, Labels []labels.Requirement
}

// Filter selects the actions to list. Zero values select all.
type Filter struct {
	Scope
	// Node needs Cluster.
	Node     string
	IDPrefix string
	States   []sluicev1.State
	Stuck    bool
	// Before is the place of the previous page's last action.
	Before Place
	Limit  int
}

// Place is where an action stands in a list: in one cluster's by its Position, and in others by its creation time and its id.
type Place struct {
	Number int64
	ID     string
}

// PlaceOf returns a record's place in the list that f selects.
func (f Filter) PlaceOf(r *Record) Place {
	if f.Cluster != "" {
		return Place{Number: r.Position}
	}
	return Place{r.Action.GetCreateTime().AsTime().UnixMicro(), r.Action.GetId()}
}

// JournalSpan selects the changes to a scope's actions from a bookmark to the end of an entry.
type JournalSpan struct {
	Scope
	From      Bookmark
	LastEntry int64
}

// ChangeFilter selects the actions of a cluster whose revision is above After.
type ChangeFilter struct {
	Cluster string
	After   int64
	// UnfinishedUpTo, if set, selects only unfinished actions of at most that revision.
	UnfinishedUpTo int64
	Limit          int
}

// Revisions is the span of a cluster's history.
type Revisions struct {
	// Pruned is the highest revision of any deleted action.
	Pruned int64
	// Latest starts at 1, which leaves 0 to mean "no revision given".
	Latest int64
}

// Change says what to look at again. The zero Change means everything: others may have been missed.
type Change struct {
	Cluster string   `json:"cluster,omitempty"`
	Actions []string `json:"actions,omitempty"`
	// Work is set if a poll may now find something.
	Work bool `json:"work,omitempty"`
}
