package deploy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/harness"
)

// An image is this machine's variant in the archive that "make image" writes.
type image struct {
	Config struct {
		User     string
		Env, Cmd []string
	}
	layer string
}

func buildImage(t *testing.T) (img image) {
	t.Helper()
	layout := release(t, "image")
	harness.Run(t, layout, nil, "tar", "-xf", "sluice-image.tar")
	type descriptor struct {
		Digest   string
		Platform struct{ OS, Architecture string }
	}
	blob := func(d descriptor) string {
		path := filepath.Join(layout, "blobs", strings.Replace(d.Digest, ":", "/", 1))
		if got := fmt.Sprintf("sha256:%x", sha256.Sum256(read(t, path))); got != d.Digest {
			t.Fatalf("the blob %s has digest %s", d.Digest, got)
		}
		return path
	}
	var top, platforms, manifest struct {
		Manifests, Layers []descriptor
		Config            descriptor
	}
	harness.Check(t, json.Unmarshal(read(t, layout, "index.json"), &top))
	harness.Check(t, json.Unmarshal(read(t, blob(top.Manifests[0])), &platforms))
	if got := platforms.Manifests[0].Platform; got.OS != "linux" || got.Architecture != runtime.GOARCH {
		t.Fatalf("the image is for %v", got)
	}
	harness.Check(t, json.Unmarshal(read(t, blob(platforms.Manifests[0])), &manifest))
	harness.Check(t, json.Unmarshal(read(t, blob(manifest.Config)), &img))
	img.layer = blob(manifest.Layers[0])
	return img
}

func (img image) unpack(t *testing.T) (root string) {
	t.Helper()
	root = filepath.Join(t.TempDir(), "root")
	harness.Check(t, os.Mkdir(root, 0o755))
	harness.Run(t, root, nil, "tar", "-xpzf", img.layer)
	return root
}

// A container does a kubelet's part for one pod, as far as a process can without
// a container runtime: the image is its root directory, and it has the pod's own
// user, command, environment and volumes. It shares this machine's loopback.
type container struct {
	t       *testing.T
	cluster *harness.Cluster
	pod     corev1.Pod
	root    string
	env     []string
}

func newContainer(t *testing.T, c *harness.Cluster, img image, pod corev1.Pod) *container {
	t.Helper()
	k := &container{t: t, cluster: c, pod: pod, root: img.unpack(t), env: slices.Clone(img.Config.Env)}
	spec := pod.Spec.Containers[0]
	for _, variable := range spec.Env {
		k.env = append(k.env, variable.Name+"="+k.resolve(variable))
	}
	for _, mount := range spec.VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		k.mount(mount.MountPath, k.filesOf(pod.Spec.Volumes[i]), !mount.ReadOnly)
	}
	if automount := pod.Spec.AutomountServiceAccountToken; automount == nil || *automount {
		id, err := c.ServiceAccount(t.Context(), pod.Namespace, pod.Spec.ServiceAccountName)
		harness.Check(t, err)
		k.mount("/var/run/secrets/kubernetes.io/serviceaccount", map[string][]byte{
			"token": []byte(id.Config.BearerToken), "ca.crt": id.Config.CAData, "namespace": []byte(pod.Namespace),
		}, false)
		api, err := url.Parse(id.Config.Host)
		harness.Check(t, err)
		k.env = append(k.env, "KUBERNETES_SERVICE_HOST="+api.Hostname(), "KUBERNETES_SERVICE_PORT="+api.Port())
	}
	return k
}

func (k *container) resolve(variable corev1.EnvVar) string {
	switch from := variable.ValueFrom; {
	case from == nil:
		return variable.Value
	case from.SecretKeyRef != nil:
		return string(k.secret(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
	default:
		return map[string]string{"metadata.name": k.pod.Name, "metadata.namespace": k.pod.Namespace}[from.FieldRef.FieldPath]
	}
}

func (k *container) secret(name string) map[string][]byte {
	secret, err := k.cluster.Client.CoreV1().Secrets(k.pod.Namespace).Get(k.t.Context(), name, metav1.GetOptions{})
	harness.Check(k.t, err)
	return secret.Data
}

func (k *container) filesOf(volume corev1.Volume) map[string][]byte {
	files := map[string][]byte{}
	switch {
	case volume.Secret != nil && volume.Secret.Items == nil:
		return k.secret(volume.Secret.SecretName)
	case volume.Secret != nil:
		for _, item := range volume.Secret.Items {
			files[item.Path] = k.secret(volume.Secret.SecretName)[item.Key]
		}
	case volume.ConfigMap != nil:
		configMap, err := k.cluster.Client.CoreV1().ConfigMaps(k.pod.Namespace).Get(k.t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
		harness.Check(k.t, err)
		for name, text := range configMap.Data {
			files[name] = []byte(text)
		}
	}
	return files
}

func (k *container) mount(path string, files map[string][]byte, writable bool) {
	dir := filepath.Join(k.root, path)
	harness.Check(k.t, os.MkdirAll(dir, 0o755))
	if writable {
		harness.Check(k.t, os.Chmod(dir, 0o777))
	}
	for name, data := range files {
		harness.Check(k.t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
}

// program prepares a command inside the container, as "kubectl exec" would.
func (k *container) program(command ...string) *harness.Program {
	uid, gid := int(*k.pod.Spec.SecurityContext.RunAsUser), int(*k.pod.Spec.SecurityContext.RunAsGroup)
	p := harness.NewProgram(k.t, command[0], command[1:], nil)
	p.Command.Env, p.Command.Dir = k.env, "/"
	p.Command.Attr = syscall.SysProcAttr{Chroot: k.root, Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	if os.Geteuid() != 0 { // Only root may change the root directory outside a user namespace.
		p.Command.Attr.Cloneflags = syscall.CLONE_NEWUSER
		p.Command.Attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Geteuid(), Size: 1}}
		p.Command.Attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: os.Getegid(), Size: 1}}
	}
	return p
}

// start runs the pod's command, and waits until its probes pass.
func (k *container) start() {
	spec := k.pod.Spec.Containers[0]
	p := k.program(append(spec.Command, spec.Args...)...)
	p.Launch(k.t)
	for _, probe := range []*corev1.HTTPGetAction{spec.LivenessProbe.HTTPGet, spec.ReadinessProbe.HTTPGet} {
		i := slices.IndexFunc(spec.Ports, func(port corev1.ContainerPort) bool { return port.Name == probe.Port.StrVal })
		p.HTTPAddr = net.JoinHostPort("127.0.0.1", strconv.Itoa(int(spec.Ports[i].ContainerPort)))
		p.AwaitOK(k.t, probe.Path)
	}
}
