package logging_test

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/logging"
)

func TestJSONKeepsFieldsAndHonoursTheLevel(t *testing.T) {
	var out bytes.Buffer
	log, err := (&logging.Options{Level: "warn", Format: "json"}).New(&out)
	if err != nil {
		t.Fatal(err)
	}
	log.Info("dropped")
	log.WithField("node", "n1").Warn("kept")

	var entry map[string]string
	if err := json.Unmarshal(out.Bytes(), &entry); err != nil {
		t.Fatalf("want one JSON entry, got %q: %v", &out, err)
	}
	if entry["msg"] != "kept" || entry["node"] != "n1" {
		t.Errorf("entry = %v", entry)
	}
}

func TestTextCannotBeForgedByAMessage(t *testing.T) {
	var out bytes.Buffer
	log, err := new(logging.Options).New(&out)
	if err != nil {
		t.Fatal(err)
	}
	log.WithField("pod", "a\nb").Info("\x1b[2J\nlevel=error")
	if got := out.String(); strings.Count(got, "\n") != 1 || strings.Contains(got, "\x1b") {
		t.Errorf("want one escaped line, got %q", got)
	}
}

func TestBadOptionsNameTheirFlag(t *testing.T) {
	for flag, options := range map[string]logging.Options{"--log-level": {Level: "loud"}, "--log-format": {Format: "xml"}} {
		if _, err := options.New(io.Discard); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%+v: error %v does not name %s", options, err, flag)
		}
	}
}
