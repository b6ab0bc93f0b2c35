package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeConfig(t *testing.T, name, text string) {
	t.Helper()
	dir := filepath.Join(os.Getenv("XDG_CONFIG_HOME"), "sluice")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func expectCall(t *testing.T, s *server, line, cluster, token string) {
	t.Helper()
	expect(t, line, 0)
	requests, tokens := s.received()
	if len(requests) != 1 || requests[0].GetCluster() != cluster || strings.TrimPrefix(tokens[0], "Bearer ") != token {
		t.Errorf("%s: sent %v with tokens %q, want cluster %q and token %q", line, requests, tokens, cluster, token)
	}
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheConfigFile(t *testing.T) {
	isolate(t)
	s := listen(t)
	writeConfig(t, "config.yaml", "\ufeffserver: "+s.addr+"\r\nplaintext: yes\r\ncluster: file\r\ntoken-file: token # beside this file\r\n")
	writeConfig(t, "token", "from-file\n")
	expectCall(t, s, "sluice uncordon n1", "file", "from-file")

	t.Setenv("SLUICE_CLUSTER", "env")
	t.Setenv("SLUICE_TOKEN", "from-env")
	expectCall(t, s, "sluice uncordon n1", "env", "from-env")
	expectCall(t, s, "sluice uncordon n1 --cluster flag", "flag", "from-env")
}

func TestTheConfigFilesTokenGoesOnlyToItsOwnServer(t *testing.T) {
	isolate(t)
	own, other := listen(t), listen(t)
	writeConfig(t, "config.yaml", "server: "+own.addr+"\nplaintext: true\ntoken: secret\n")
	expectCall(t, own, "sluice uncordon n1 --server "+own.addr, "default", "secret")
	expectCall(t, other, "sluice uncordon n1 --plaintext --server "+other.addr, "default", "")
	expect(t, "sluice uncordon n1 --server "+other.addr, 1, "add --plaintext")
}

func TestABadConfigFileIsExplainedWithoutShowingTheToken(t *testing.T) {
	isolate(t)
	expect(t, "sluice list --config /does/not/exist", 2, "/does/not/exist")
	for text, want := range map[string]string{
		"token: s3cr3t\nsevrer: a:1":      `line 2: unknown key "sevrer"; did you mean "server"?`,
		"token: s3cr3t\ntoken: s3cr3t":    "line 2: token: already set on line 1",
		"token: s3cr3t\ntokenFile: token": "line 2: tokenFile: set token or tokenFile, not both",
		"token: \"s3cr3t":                 "line 1: ",
		"token:s3cr3t":                    "line 1: expected keys and values",
		"{token:s3cr3t}":                  "line 1: ",
		"token=s3cr3t: ":                  "line 1: ",
		"s3cr3t":                          "line 1: expected keys and values",
	} {
		writeConfig(t, "config.yaml", text)
		if got := expect(t, "sluice list", 2, "config.yaml: "+want); strings.Contains(got.stderr, "s3cr3t") {
			t.Errorf("%q: the error shows the token: %s", text, got.stderr)
		}
	}
}
