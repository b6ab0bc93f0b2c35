package drain

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/test/harness"
)

func TestAVolumeThatALaggingWatchHasMissedIsStillWaitedFor(t *testing.T) {
	cluster := harness.SharedCluster(t)
	f := harness.NewFixture(t, cluster)
	config, _ := harness.LaggingWatches(cluster.Config)
	api, err := kube.New(config)
	harness.Check(t, err)
	d, node := New(api, nil, nil), f.GetNode(f.Node("a"))
	defer d.Hold()()
	attached := func() []string {
		volumes, err := d.OpenVolumes(t.Context(), api, node, wake.New())
		harness.Check(t, err)
		defer volumes.Close()
		names, err := volumes.Attached(t.Context(), api, nil)
		harness.Check(t, err)
		return names
	}
	attach := func(volume, node string) {
		f.Create(&storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + volume},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: "example.com", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
		})
	}
	attach("others", f.Node("b"))
	if names := attached(); len(names) > 0 {
		t.Fatalf("another node's volume counts: %q", names)
	}

	attach("data", node.Name)
	node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/example.com^data"}}

	if names := attached(); !slices.Equal(names, []string{"data"}) {
		t.Errorf("attached: %q", names)
	}
}
