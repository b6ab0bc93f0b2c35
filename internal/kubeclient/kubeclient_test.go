package kubeclient_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/internal/kubeclient"
)

type client[T, L any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func errOf[T any](_ T, err error) error { return err }

func reads[T, L any](ctx context.Context, c client[T, L]) []error {
	options := metav1.ListOptions{LabelSelector: "a=b", FieldSelector: "metadata.name=x", Limit: 5, Continue: "next"}
	return []error{
		errOf(c.Get(ctx, "x", metav1.GetOptions{ResourceVersion: "7"})),
		errOf(c.List(ctx, options)),
		errOf(c.Watch(ctx, metav1.ListOptions{ResourceVersion: "7", TimeoutSeconds: new(int64(60))})),
	}
}

func writes[T, L any](ctx context.Context, c client[T, L], object T) []error {
	return []error{
		errOf(c.Create(ctx, object, metav1.CreateOptions{FieldManager: "m"})),
		errOf(c.Update(ctx, object, metav1.UpdateOptions{FieldManager: "m"})),
	}
}

func TestRequestsAreThoseOfClientGo(t *testing.T) {
	// The server refuses each request, and describes it in the error.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		http.Error(w, fmt.Sprintf("%s %s %v %q", r.Method, r.URL, r.Header, body), http.StatusForbidden)
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL, QPS: -1}
	ours, err := kubeclient.New(config)
	if err != nil {
		t.Fatal(err)
	}
	theirs := kubernetes.NewForConfigOrDie(config)

	ctx, meta := t.Context(), metav1.ObjectMeta{Name: "x", ResourceVersion: "7"}
	apps, core, storage := theirs.AppsV1(), theirs.CoreV1(), theirs.StorageV1()
	lease, event := &coordinationv1.Lease{ObjectMeta: meta}, &corev1.Event{ObjectMeta: meta}
	review, patch := &authorizationv1.SelfSubjectAccessReview{}, metav1.PatchOptions{FieldManager: "m"}
	for _, pair := range [][2][]error{
		{reads(ctx, ours.Apps.Deployments("n")), reads(ctx, apps.Deployments("n"))},
		{reads(ctx, ours.Apps.ReplicaSets("n")), reads(ctx, apps.ReplicaSets("n"))},
		{reads(ctx, ours.Apps.StatefulSets("n")), reads(ctx, apps.StatefulSets("n"))},
		{reads(ctx, ours.Batch.Jobs("n")), reads(ctx, theirs.BatchV1().Jobs("n"))},
		{reads(ctx, ours.Core.Namespaces()), reads(ctx, core.Namespaces())},
		{reads(ctx, ours.Core.Nodes()), reads(ctx, core.Nodes())},
		{reads(ctx, ours.Core.PersistentVolumeClaims("n")), reads(ctx, core.PersistentVolumeClaims("n"))},
		{reads(ctx, ours.Core.PersistentVolumes()), reads(ctx, core.PersistentVolumes())},
		{reads(ctx, ours.Core.Pods("n")), reads(ctx, core.Pods("n"))},
		{reads(ctx, ours.Core.Pods(metav1.NamespaceAll)), reads(ctx, core.Pods(metav1.NamespaceAll))},
		{reads(ctx, ours.Core.ResourceQuotas("n")), reads(ctx, core.ResourceQuotas("n"))},
		{reads(ctx, ours.Core.Services("n")), reads(ctx, core.Services("n"))},
		{reads(ctx, ours.Networking.NetworkPolicies("n")), reads(ctx, theirs.NetworkingV1().NetworkPolicies("n"))},
		{reads(ctx, ours.Policy.PodDisruptionBudgets("n")), reads(ctx, theirs.PolicyV1().PodDisruptionBudgets("n"))},
		{reads(ctx, ours.Storage.CSINodes()), reads(ctx, storage.CSINodes())},
		{reads(ctx, ours.Storage.StorageClasses()), reads(ctx, storage.StorageClasses())},
		{reads(ctx, ours.Storage.VolumeAttachments()), reads(ctx, storage.VolumeAttachments())},
		{writes(ctx, ours.Coordination.Leases("n"), lease), writes(ctx, theirs.CoordinationV1().Leases("n"), lease)},
		{writes(ctx, ours.Core.Events("n"), event), writes(ctx, core.Events("n"), event)},
		{
			{errOf(ours.Core.Nodes().Patch(ctx, "x", types.MergePatchType, []byte("{}"), patch))},
			{errOf(core.Nodes().Patch(ctx, "x", types.MergePatchType, []byte("{}"), patch))},
		},
		{
			{errOf(ours.Authorization.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}))},
			{errOf(theirs.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}))},
		},
	} {
		for i, got := range pair[0] {
			if want := pair[1][i]; !apierrors.IsForbidden(got) || got.Error() != want.Error() {
				t.Errorf("got  %v\nwant %v", got, want)
			}
		}
	}
}
