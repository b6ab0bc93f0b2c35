//go:build linux && realnodes

package nodecluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing/fstest"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

const (
	workloadRepository = "sluice.test/workload"
	// WorkloadImage holds cmd/workload, and is on every node.
	WorkloadImage = workloadRepository + ":1"
)

// LoadImage copies an image archive to every node, in place of a registry. An
// archive that names only a tag gets the given repository.
func (c *Cluster) LoadImage(t harness.TB, archive, repository string) {
	t.Helper()
	for _, n := range c.Nodes {
		ctr := func(args ...string) error {
			args = append([]string{"--address", n.path(runtimeSocket), "--namespace", "k8s.io"}, args...)
			_, err := harness.Try(t, "", nil, harness.Tool(t, toolchain.Ctr), args...)
			return err
		}
		n.await(t, func() error { return ctr("version") })
		// Unpacking would mount on the host. Containerd does it when it first needs the image.
		harness.Check(t, ctr("images", "import", "--no-unpack", "--base-name", repository, archive))
	}
}

// writeWorkloadImage returns an archive in the format of "docker save".
func (c *Cluster) writeWorkloadImage(t harness.TB) string {
	t.Helper()
	program, err := os.ReadFile(harness.Build(t, "./test/nodecluster/cmd/workload"))
	harness.Check(t, err)
	layer := tarOf(t, fstest.MapFS{"workload": {Data: program, Mode: 0o755}})
	const config = `{"os": "linux", "architecture": %q, "config": {"Entrypoint": ["/workload"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`
	const manifest = `[{"RepoTags": [%q], "Config": "config.json", "Layers": ["layer.tar"]}]`
	path := filepath.Join(c.dir, "workload.tar")
	harness.Check(t, os.WriteFile(path, tarOf(t, fstest.MapFS{
		"layer.tar":     {Data: layer},
		"config.json":   {Data: fmt.Appendf(nil, config, runtime.GOARCH, sha256.Sum256(layer))},
		"manifest.json": {Data: fmt.Appendf(nil, manifest, WorkloadImage)},
	}), 0o600))
	return path
}

func tarOf(t harness.TB, files fstest.MapFS) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	harness.Check(t, w.AddFS(files))
	harness.Check(t, w.Close())
	return archive.Bytes()
}
