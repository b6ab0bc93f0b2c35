package harness

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/restmapper"

	"github.com/sluice/sluice/test/localcluster"
)

// Cluster is a local cluster whose helpers fail the test instead of returning errors.
type Cluster struct {
	*localcluster.Cluster

	dynamic dynamic.Interface
	mapper  meta.RESTMapper
}

// NewCluster starts a cluster for this test alone.
func NewCluster(t TB) *Cluster {
	t.Helper()
	local, err := localcluster.Start(t.Context())
	Check(t, err)
	return AdoptCluster(t, local)
}

// AdoptCluster wraps a running control plane, and stops it when the test ends.
func AdoptCluster(t TB, local *localcluster.Cluster) *Cluster {
	c := &Cluster{
		Cluster: local,
		dynamic: dynamic.NewForConfigOrDie(local.Config),
		mapper:  restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(local.Client.Discovery())),
	}
	t.Cleanup(func() {
		c.inspect(t)
		Check(t, local.Stop())
	})
	return c
}

func (c *Cluster) inspect(t TB) {
	t.Helper()
	if err := c.Err(); err != nil {
		t.Errorf("%v", err)
	}
}

// Requests returns the audit log so far.
func (c *Cluster) Requests(t TB) localcluster.Requests {
	t.Helper()
	requests, err := c.Audit(t.Context())
	Check(t, err)
	return requests
}

// create creates an object of any built-in kind and updates it from the answer.
// An object that needs a namespace and has none is put in the given one.
func (c *Cluster) create(t TB, namespace string, object runtime.Object) error {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return err
	}
	mapping, err := c.mapper.RESTMapping(kinds[0].GroupKind(), kinds[0].Version)
	if err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	sent := &unstructured.Unstructured{Object: fields}
	sent.SetGroupVersionKind(kinds[0])
	if mapping.Scope == meta.RESTScopeNamespace && sent.GetNamespace() == "" {
		sent.SetNamespace(namespace)
	}
	created, err := c.dynamic.Resource(mapping.Resource).Namespace(sent.GetNamespace()).Create(t.Context(), sent, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(created.Object, object)
}

// Decode reads YAML manifests into typed objects.
func Decode(t TB, manifests []byte) []runtime.Object {
	t.Helper()
	var objects []runtime.Object
	for documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(manifests))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects
		}
		Check(t, err)
		asJSON, err := yaml.ToJSON(document)
		Check(t, err)
		if string(asJSON) == "null" {
			continue // Only comments.
		}
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(asJSON, nil, nil)
		Check(t, err)
		objects = append(objects, object)
	}
}
