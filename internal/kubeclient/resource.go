package kubeclient

import (
	"context"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

type object interface {
	runtime.Object
	metav1.Object
}

// A Resource sends the same requests as client-go's typed client of it, for objects of type T and lists of type L.
type Resource[T object, L runtime.Object] struct {
	group group
	name  string
	// namespace is empty for all namespaces, and for a resource that has none.
	namespace string
}

// Get reads one object.
func (r Resource[T, L]) Get(ctx context.Context, name string, options metav1.GetOptions) (T, error) {
	return send[T](ctx, r.scope(r.group.client.Get(), &options).Name(name))
}

// List reads one page.
func (r Resource[T, L]) List(ctx context.Context, options metav1.ListOptions) (L, error) {
	return send[L](ctx, r.collection(options))
}

// Watch opens a watch.
func (r Resource[T, L]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return r.collection(options).Watch(ctx)
}

// Create returns the object as it was stored.
func (r Resource[T, L]) Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error) {
	return send[T](ctx, r.scope(r.group.client.Post(), &options).Body(object))
}

// Update returns the object as it was stored.
func (r Resource[T, L]) Update(ctx context.Context, object T, options metav1.UpdateOptions) (T, error) {
	return send[T](ctx, r.scope(r.group.client.Put(), &options).Name(object.GetName()).Body(object))
}

// Patch returns the object as it was stored.
func (r Resource[T, L]) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions) (T, error) {
	return send[T](ctx, r.scope(r.group.client.Patch(kind), &options).Name(name).Body(patch))
}

func (r Resource[T, L]) collection(options metav1.ListOptions) *rest.Request {
	return r.scope(r.group.client.Get(), &options).Timeout(time.Duration(ptr.Deref(options.TimeoutSeconds, 0)) * time.Second)
}

func (r Resource[T, L]) scope(request *rest.Request, options runtime.Object) *rest.Request {
	return request.UseProtobufAsDefault().NamespaceIfScoped(r.namespace, r.namespace != "").
		Resource(r.name).VersionedParams(options, r.group.ParameterCodec)
}

// send decodes the answer into a new object. T must be a pointer, as every Kubernetes object is.
func send[T runtime.Object](ctx context.Context, request *rest.Request) (T, error) {
	answer, _ := reflect.TypeAssert[T](reflect.New(reflect.TypeFor[T]().Elem()))
	return answer, request.Do(ctx).Into(answer)
}
