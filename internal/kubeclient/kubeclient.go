// Package kubeclient has typed clients for the few Kubernetes resources that Sluice uses.
//
// Importing any of client-go's typed clients links and registers every version of every API group, and its
// generic one links fifty packages for OpenAPI. Together they would be a third of the agent's executable, which
// is most of an idle agent's memory.
package kubeclient

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Clientset has a client for each API group. They share one connection.
type Clientset struct {
	Apps          Apps
	Authorization Authorization
	Batch         Batch
	Coordination  Coordination
	Core          Core
	Networking    Networking
	Policy        Policy
	Storage       Storage
}

// New makes no request.
func New(config *rest.Config) (*Clientset, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	// One scheme serves all groups, because an eviction is a policy object that is posted to a pod.
	scheme := runtime.NewScheme()
	config.NegotiatedSerializer = rest.CodecFactoryForGeneratedClient(scheme, serializer.NewCodecFactory(scheme)).WithoutConversion()
	connect := func(path string, version schema.GroupVersion, register func(*runtime.Scheme) error) group {
		config.APIPath, config.GroupVersion = path, &version
		client, clientErr := rest.RESTClientForConfigAndClient(config, connection)
		err = cmp.Or(err, clientErr, register(scheme))
		return group{client, runtime.NewParameterCodec(scheme)}
	}
	clients := &Clientset{
		Apps:          Apps{connect("/apis", appsv1.SchemeGroupVersion, appsv1.AddToScheme)},
		Authorization: Authorization{connect("/apis", authorizationv1.SchemeGroupVersion, authorizationv1.AddToScheme)},
		Batch:         Batch{connect("/apis", batchv1.SchemeGroupVersion, batchv1.AddToScheme)},
		Coordination:  Coordination{connect("/apis", coordinationv1.SchemeGroupVersion, coordinationv1.AddToScheme)},
		Core:          Core{connect("/api", corev1.SchemeGroupVersion, corev1.AddToScheme)},
		Networking:    Networking{connect("/apis", networkingv1.SchemeGroupVersion, networkingv1.AddToScheme)},
		Policy:        Policy{connect("/apis", policyv1.SchemeGroupVersion, policyv1.AddToScheme)},
		Storage:       Storage{connect("/apis", storagev1.SchemeGroupVersion, storagev1.AddToScheme)},
	}
	if err != nil {
		return nil, err
	}
	return clients, nil
}

// group is one version of an API group.
type group struct {
	client rest.Interface
	// ParameterCodec turns a request's options into its query.
	ParameterCodec runtime.ParameterCodec
}

// RESTClient is for the requests that a typed client cannot make, such as one that is never retried.
func (g group) RESTClient() rest.Interface { return g.client }
