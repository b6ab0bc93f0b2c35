package localcluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is an object of a built-in kind.
type Object interface {
	metav1.Object
	runtime.Object
}

// StartBare starts only etcd and the API server. Nothing then reacts to what Seed stores, which on a small
// machine would take the controllers, the scheduler and kwok many minutes.
func StartBare(ctx context.Context) (*Cluster, error) { return start(ctx, &Cluster{}) }

// Seed stores objects straight in etcd, each with its status and managed fields, a hundred times as fast as
// the API would. Nothing validates them or fills in their defaults.
func (c *Cluster) Seed(ctx context.Context, objects []Object) error {
	type put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	}
	const perTransaction = 64
	for batch := range slices.Chunk(objects, perTransaction) {
		var puts []map[string]put
		for _, object := range batch {
			key, value, err := stored(object)
			if err != nil {
				return err
			}
			puts = append(puts, map[string]put{"requestPut": {[]byte(key), value}})
		}
		body, err := json.Marshal(map[string][]map[string]put{"success": puts})
		if err != nil {
			return err
		}
		if err := c.transact(ctx, body); err != nil {
			return fmt.Errorf("seed etcd: %w", err)
		}
	}
	return nil
}

// stored returns an object as the API server would store it.
func stored(object Object) (key string, value []byte, err error) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return "", nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	folder := strings.ToLower(kinds[0].Kind) + "s"
	if folder == "nodes" {
		folder = "minions"
	}
	value, err = runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
	return path.Join("/registry", folder, object.GetNamespace(), object.GetName()), value, err
}

func (c *Cluster) transact(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.etcdAddr+"/v3/kv/txn", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return err
}
