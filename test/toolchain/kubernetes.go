package toolchain

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// KubernetesVariable names the environment variable that points at a folder
// with kube-apiserver, kube-controller-manager, kube-scheduler and kubectl and,
// for real nodes, kubelet and kube-proxy. Their version is not checked, so it
// also serves to try another release.
const KubernetesVariable = "SLUICE_KUBERNETES_DIR"

const (
	kubernetesMinor   = "1.34"
	kubernetesVersion = kubernetesMinor + ".3"
)

var (
	controlPlaneTools = []Tool{KubeAPIServer, KubeControllerManager, KubeScheduler, Kubectl}
	nodeTools         = []Tool{Kubelet, KubeProxy}

	kubernetes = source{"kubernetes-v" + kubernetesVersion, func(ctx context.Context, dir string) error {
		return installKubernetes(ctx, dir, controlPlaneTools, "kubernetes-server="+kubernetesVersion, "kubernetes-client="+kubernetesVersion)
	}}
	kubernetesNode = source{"kubernetes-node-v" + kubernetesVersion, func(ctx context.Context, dir string) error {
		return installKubernetes(ctx, dir, nodeTools, "kubernetes-node="+kubernetesVersion)
	}}
)

// usersKubernetes returns the user's own copy of the tool, or "" if none fits.
func usersKubernetes(ctx context.Context, tool Tool) (string, error) {
	if dir := os.Getenv(KubernetesVariable); dir != "" {
		path, err := exec.LookPath(filepath.Join(dir, string(tool)))
		if err != nil {
			return "", fmt.Errorf("%s: %w", KubernetesVariable, err)
		}
		return filepath.Abs(path)
	}
	if path, err := exec.LookPath(string(tool)); err == nil && isPinnedMinor(ctx, tool, path) {
		return path, nil
	}
	return "", nil
}

func isPinnedMinor(ctx context.Context, tool Tool, path string) bool {
	args := []string{"--version"}
	if tool == Kubectl {
		args = []string{"version", "--client"}
	}
	out, err := exec.CommandContext(ctx, path, args...).Output()
	return err == nil && bytes.Contains(out, []byte(" v"+kubernetesMinor+"."))
}

func installKubernetes(ctx context.Context, dir string, tools []Tool, packages ...string) error {
	return condaOr(ctx, dir, packages, func() error {
		if runtime.GOOS != "linux" {
			return fmt.Errorf("the control plane is released for Linux only: install micromamba or set %s", KubernetesVariable)
		}
		release := "https://dl.k8s.io/release/v" + kubernetesVersion + "/bin/linux/" + runtime.GOARCH + "/"
		for _, tool := range tools {
			if err := download(ctx, release+string(tool), filepath.Join(dir, "bin", string(tool))); err != nil {
				return err
			}
		}
		return nil
	})
}

// download saves an executable, if it matches the checksum published beside it.
func download(ctx context.Context, url, path string) error {
	published, err := fetch(ctx, url+".sha256")
	if err != nil {
		return err
	}
	program, err := fetch(ctx, url)
	if err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(string(published)), " ")
	sum := sha256.Sum256(program)
	if got := hex.EncodeToString(sum[:]); got != want {
		return fmt.Errorf("%s has checksum %s, not the published %q", url, got, want)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, program, 0o700)
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(url + ": " + resp.Status)
	}
	return io.ReadAll(resp.Body)
}
