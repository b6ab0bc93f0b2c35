package transport

import (
	"bytes"
	"os"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"
)

// reloading is a value parsed from files that are read again on every use.
// Comparing content, not times, holds however a file is replaced: in place, by
// rename, or by the symlink swap of a mounted Secret.
type reloading[T any] struct {
	paths []string
	parse func(contents [][]byte) (T, error)
	log   logrus.FieldLogger // may be nil

	mu        sync.Mutex
	contents  [][]byte // what value was parsed from
	value     T
	lastError string // the failure last logged, so that it is logged once
}

// load reads the files for the first time, when a failure is still an error.
func load[T any](log logrus.FieldLogger, parse func([][]byte) (T, error), paths ...string) (*reloading[T], error) {
	r := &reloading[T]{paths: paths, parse: parse, log: log}
	return r, r.refresh()
}

// current returns the last good value. Halfway through a rotation a file may be
// empty, or a certificate may not match its key yet.
func (r *reloading[T]) current() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.refresh()
	switch {
	case err == nil:
		r.lastError = ""
	case r.log != nil && err.Error() != r.lastError:
		r.lastError = err.Error()
		r.log.WithError(err).WithField("files", r.paths).Warn("Cannot reload; keeping the last good content")
	}
	return r.value
}

func (r *reloading[T]) refresh() error {
	contents := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		contents[i] = bytes.TrimPrefix(content, []byte("\ufeff"))
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return nil
	}
	value, err := r.parse(contents)
	if err != nil {
		return err
	}
	r.contents, r.value = contents, value
	return nil
}
