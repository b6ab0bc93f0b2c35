package drain

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/test/harness"
)

func TestAVolumeThatALaggingWatchHasMissedIsStillWaitedFor(t *testing.T) {
	cluster := harness.SharedCluster(t)
	f := harness.NewFixture(t, cluster)
	config, _ := harness.LaggingWatches(cluster.Config)
	api, err := kube.New(config)
	harness.Check(t, err)
	d := New(api, nil, nil)
	defer d.Hold()()
	attached := func(volumes *Volumes) []string {
		defer volumes.Close()
		harness.Check(t, volumes.Open(t.Context(), api, wake.New()))
		names, err := volumes.Attached(t.Context(), api, nil)
		harness.Check(t, err)
		return names
	}
	attached(d.Volumes(f.GetNode(f.Node("first")), false)) // From here on, the watch shows nothing new.

	for name, follow := range map[string]func(before, detaching *corev1.Node) *Volumes{
		"named": func(before, detaching *corev1.Node) *Volumes {
			volumes := d.Volumes(before, false)
			volumes.noteNode(detaching)
			return volumes
		},
		"resumed": func(_, detaching *corev1.Node) *Volumes { return d.Volumes(detaching, true) },
		"attaching": func(_, detaching *corev1.Node) *Volumes {
			volumes := d.Volumes(detaching, false)
			volumes.NotePods([]*model.Pod{{Pending: true, Claims: []string{"data"}}})
			return volumes
		},
	} {
		detaching := f.GetNode(f.Node(name))
		before := detaching.DeepCopy()
		before.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/example.com^vol-1"}}
		f.Create(&storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("csi-%x", sha256.Sum256([]byte("vol-1example.com"+before.Name)))},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: "example.com", NodeName: before.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
		})

		if names := attached(follow(before, detaching)); !slices.Equal(names, []string{name}) {
			t.Errorf("%s: attached are %q", name, names)
		}
	}
}
