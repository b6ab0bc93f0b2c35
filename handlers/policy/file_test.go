package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/sluice/sluice/handlers/policy"
)

const strict = `# Production
actions: [drain]
protectedNodes:
  - node-role.kubernetes.io/control-plane
  - pool=system
protectedNamespaces:
  - kube-system
  - storage
maxFallback: none
minEvictionTimeout: 5m30s
maxConcurrentDrains: 2
maxUnavailable: 10%
noExecutePerZonePerMinute: 1
paused: true
`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

// follow runs the file until the test ends. Tests call it in a synctest bubble, where sleeping is exact and free.
func follow(t *testing.T, path string) (*policy.File, *logtest.Hook) {
	t.Helper()
	log, logged := logtest.NewNullLogger()
	file, err := policy.Open(path, log)
	check(t, err)
	go func() {
		if err := file.Run(t.Context()); err != nil {
			t.Error(err)
		}
	}()
	return file, logged
}

func followText(t *testing.T, text string) (string, *policy.File, *logtest.Hook) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	write(t, path, text)
	file, logged := follow(t, path)
	return path, file, logged
}

func expectAfter(t *testing.T, wait time.Duration, file *policy.File, text string) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	if got, want := file.Current().String(), parse(t, text).String(); got != want {
		t.Fatalf("the policy is\n%s\nwant\n%s", got, want)
	}
}

func TestABadFileStopsStartUp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if _, err := policy.Open(path, nil); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a missing file: error %v", err)
	}
	write(t, path, "\npaused: perhaps\n")
	if _, err := policy.Open(path, nil); err == nil || !strings.Contains(err.Error(), path+": line 2: paused") {
		t.Errorf("a bad file: error %v", err)
	}
}

func TestAMountedConfigMapAppliesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mount := t.TempDir()
		// As the kubelet does it: fill a new directory, then repoint ..data with a rename.
		publish := func(version, text string) {
			check(t, os.Mkdir(filepath.Join(mount, version), 0o700))
			write(t, filepath.Join(mount, version, "policy.yaml"), text)
			check(t, os.Symlink(version, filepath.Join(mount, "..data_tmp")))
			check(t, os.Rename(filepath.Join(mount, "..data_tmp"), filepath.Join(mount, "..data")))
		}
		publish("..1", strict)
		check(t, os.Symlink("..data/policy.yaml", filepath.Join(mount, "policy.yaml")))
		file, _ := follow(t, filepath.Join(mount, "policy.yaml"))

		publish("..2", "maxUnavailable: 3")
		expectAfter(t, time.Second, file, "maxUnavailable: 3")
		publish("..3", "")
		expectAfter(t, time.Second, file, defaults)
	})
}

func TestAnEditTightensAtOnceAndLoosensOnceItRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, file, _ := followText(t, "")
		write(t, path, strict)
		expectAfter(t, time.Second, file, strict)
		write(t, path, "{}")
		expectAfter(t, 2*time.Second, file, strict)
		expectAfter(t, 2*time.Second, file, defaults)
	})
}

func TestNoSingleRuleLoosensBeforeTheFileRests(t *testing.T) {
	for rule, looser := range map[string]string{
		"[drain]":         "[drain, delete]",
		"  - pool=system": "",
		"  - storage":     "",
		"none":            "delete",
		"5m30s":           "5m",
		"Drains: 2":       "Drains: 2%",
		"10%":             "10",
		"Minute: 1":       "Minute: 2",
		"# Production":    "allowOutOfServiceTaint: true",
		"paused: true":    "",
		"# Production\n":  "writableLabelPrefixes: [example.com/]\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			path, file, _ := followText(t, strict)
			edited := strings.Replace(strict, rule, looser, 1)
			write(t, path, edited)
			expectAfter(t, 2*time.Second, file, strict)
			expectAfter(t, 2*time.Second, file, edited)
		})
	}
}

func TestASaveThatStallsAtAnyByteLoosensNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, file, logged := followText(t, strict)
		for written := range len(strict) + 1 {
			write(t, path, strict[:written])
			expectAfter(t, 2*time.Second, file, strict)
		}
		for _, entry := range logged.AllEntries() {
			if entry.Level <= logrus.WarnLevel {
				t.Errorf("a save in progress was reported: %s %v", entry.Message, entry.Data)
			}
		}
	})
}

func TestABadReloadKeepsTheLastGoodPolicyAndSaysSoOnce(t *testing.T) {
	for want, spoil := range map[string]func(path string) error{
		"line 1: unknown key": func(path string) error { return os.WriteFile(path, []byte("pasued: false"), 0o600) },
		"now empty":           func(path string) error { return os.Truncate(path, 0) },
		"cut short":           func(path string) error { return os.Truncate(path, int64(len("# Prod"))) },
		"no such file":        os.Remove,
	} {
		synctest.Test(t, func(t *testing.T) {
			path, file, logged := followText(t, strict)
			check(t, spoil(path))
			expectAfter(t, time.Minute, file, strict)
			entries := logged.AllEntries()
			if len(entries) != 1 {
				t.Fatalf("%s: logged %d entries, want 1", want, len(entries))
			}
			if line, _ := entries[0].String(); !strings.Contains(line, "keeping the last good") || !strings.Contains(line, want) {
				t.Errorf("logged %q, want it to mention %q", line, want)
			}

			write(t, path, "maxUnavailable: 1")
			expectAfter(t, 4*time.Second, file, "maxUnavailable: 1")
		})
	}
}
