package policy

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/yamlfile"
)

const (
	// Reading by path follows a swapped symlink or a rename, which a watch on the file would miss.
	pollInterval = 250 * time.Millisecond
	// The first half of a policy is often a valid and looser policy. So a file
	// that may be in the middle of a save must rest this long before it is
	// allowed to loosen anything, or is reported as bad.
	settleTime = 3 * time.Second
)

var errEmptied = errors.New("the file is now empty, as if a save had been cut short; write {} to go back to the defaults")

// File is a policy file that follows changes on disk.
type File struct {
	path    string
	log     logrus.FieldLogger
	current atomic.Pointer[Policy]

	// Only Run touches these.
	seen    snapshot
	seenAt  time.Time
	swapped bool // seen arrived whole, behind a symlink that was repointed
	handled bool // seen was applied or reported
}

// A snapshot is the outcome of reading the file once.
type snapshot struct {
	target  string // the path, with symlinks resolved
	content string
	failure string
}

// Open loads a policy file. Call [File.Run] to follow its changes.
func Open(path string, log logrus.FieldLogger) (*File, error) {
	if log == nil {
		log = logrus.StandardLogger()
	}
	// Read before loading, so that a change between the two is seen as a change.
	file := &File{path: path, log: log.WithField("file", path), seen: read(path), handled: true}
	policy, err := Load(path)
	if err != nil {
		return nil, err
	}
	file.current.Store(&policy)
	return file, nil
}

// Current returns the last good policy. Callers share its slices and must not change them.
func (f *File) Current() Policy { return *f.current.Load() }

// Run follows the file until the context ends, and then returns nil.
// A file that is bad, missing or emptied is logged, and changes nothing.
func (f *File) Run(ctx context.Context) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			f.poll()
		}
	}
}

func (f *File) poll() {
	if now := read(f.path); now != f.seen {
		// A kubelet updates a mounted ConfigMap by repointing a symlink at finished files.
		f.swapped = f.seen.target != "" && now.target != "" && now.target != f.seen.target
		f.seen, f.seenAt, f.handled = now, time.Now(), false
		return
	}
	if f.handled {
		return
	}
	policy, err := f.parseSeen()
	settled := f.swapped || time.Since(f.seenAt) >= settleTime
	switch {
	case err == nil && (settled || policy.within(f.Current())):
		f.current.Store(&policy)
		f.log.WithField("policy", policy.String()).Info("Reloaded the policy")
		f.handled = true
	case settled:
		f.log.WithError(err).Error("Cannot reload the policy; keeping the last good one")
		f.handled = true
	}
}

func (f *File) parseSeen() (Policy, error) {
	if f.seen.failure != "" {
		return Policy{}, errors.New(f.seen.failure)
	}
	data := []byte(f.seen.content)
	// `command > file` leaves the file empty for as long as the command takes, and for good if it fails.
	if _, found, err := yamlfile.Single(data, limits); err == nil && !found && !f.swapped && !Default().within(f.Current()) {
		return Policy{}, errEmptied
	}
	return Parse(data)
}

func read(path string) snapshot {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return snapshot{failure: err.Error()}
	}
	data, err := yamlfile.ReadFile(target)
	if err != nil {
		return snapshot{failure: err.Error()}
	}
	return snapshot{target: target, content: string(data)}
}
