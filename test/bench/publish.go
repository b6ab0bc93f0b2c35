package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	pageFile    = "docs/performance.md"
	chartFile   = "docs/performance.svg"
	resultsFile = "test/bench/results.json"

	beginMarker = "<!-- Written by make bench ARGS=-save from " + resultsFile + ". -->\n"
	endMarker   = "<!-- End of the results. -->\n"
)

// publish saves the results, keeping the saved ones of scenarios that were not
// run on this occasion if they come from the same machine.
func publish(root string, r results) error {
	r.rollouts = nil
	saved, err := loadResults(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if saved.Machine == r.Machine {
		r = r.over(saved)
	}
	files, err := r.documents(root)
	if err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func loadResults(root string) (r results, err error) {
	data, err := os.ReadFile(filepath.Join(root, resultsFile))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	return r, err
}

// documents returns what each published file should hold.
func (r results) documents(root string) (map[string]string, error) {
	page, err := os.ReadFile(filepath.Join(root, pageFile))
	if err != nil {
		return nil, err
	}
	before, rest, hasBegin := strings.Cut(string(page), beginMarker)
	_, after, hasEnd := strings.Cut(rest, endMarker)
	if !hasBegin || !hasEnd {
		return nil, fmt.Errorf("%s lacks the lines %q and %q", pageFile, beginMarker, endMarker)
	}
	data, err := json.MarshalIndent(r, "", "  ")
	return map[string]string{
		pageFile:    before + beginMarker + "\n" + r.report() + "\n" + endMarker + after,
		chartFile:   r.chart(),
		resultsFile: string(data) + "\n",
	}, err
}
