package toolchain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestASourceIsInstalledOnceAndAFailureLeavesNoTrace(t *testing.T) {
	t.Setenv(CacheVariable, t.TempDir())
	var calls atomic.Int32
	src := source{"tool-v1", func(_ context.Context, dir string) error {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err // The first attempt's leftovers are still there.
		}
		if calls.Add(1) == 1 {
			return errors.New("interrupted")
		}
		return nil
	}}
	if _, err := src.ensure(t.Context()); err == nil {
		t.Fatal("the failure was not reported")
	}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, err := src.ensure(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if calls.Load() != 2 {
		t.Errorf("%d installations; want the failed one and one more", calls.Load())
	}
}

func TestWhichOfTheUsersKubectlsIsTaken(t *testing.T) {
	folderWith := func(version string) string {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "kubectl"), []byte("#!/bin/sh\necho Client Version: "+version), 0o700); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	pinned, other := folderWith("v"+kubernetesMinor+".0"), folderWith("v1.20.2")
	for name, tc := range map[string]struct{ path, variable, want string }{
		"the pinned minor on PATH":     {path: pinned, want: pinned},
		"another version on PATH":      {path: other},
		"the variable, of any version": {path: pinned, variable: other, want: other},
	} {
		t.Setenv("PATH", tc.path)
		t.Setenv(KubernetesVariable, tc.variable)
		got, err := usersKubernetes(t.Context(), Kubectl)
		if err != nil || strings.TrimSuffix(got, "/kubectl") != tc.want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	t.Setenv(KubernetesVariable, other)
	if _, err := Path(t.Context(), KubeScheduler); err == nil {
		t.Error("a folder that lacks the program was accepted")
	}
}

func TestADownloadMustMatchItsChecksum(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/good.sha256", "/altered.sha256":
			fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte("/good")))
		case "/good", "/altered", "/unsigned":
			fmt.Fprint(w, r.URL.Path)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	for name, accepted := range map[string]bool{"good": true, "altered": false, "unsigned": false} {
		path := filepath.Join(t.TempDir(), "bin", name)
		err := download(t.Context(), server.URL+"/"+name, path)
		_, statErr := os.Stat(path)
		if (err == nil) != accepted || (statErr == nil) != accepted {
			t.Errorf("%s: download: %v; file: %v", name, err, statErr)
		}
	}
}

func TestEtcdIsCachedUnderTheVersionThatIsBuilt(t *testing.T) {
	mod, err := os.ReadFile("etcd/go.mod")
	if err != nil || !strings.Contains(string(mod), "go.etcd.io/etcd/server/v3 "+etcdVersion+" ") {
		t.Errorf("etcd/go.mod does not require %s (%v)", etcdVersion, err)
	}
}
