package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/record"
)

// ConfigValue reads one key of a ConfigMap. It is "" if either is missing.
func (c *Client) ConfigValue(ctx context.Context, name types.NamespacedName, key string) (string, error) {
	found, err := get(ctx, c, getConfigMap, name.Name, c.core.ConfigMaps(name.Namespace).Get)
	if found == nil {
		return "", err
	}
	return found.Data[key], nil
}

// EditConfigValue lets edit change one key of a ConfigMap, which it creates if need be, and writes that under
// the resourceVersion. After a conflict, or an answer that was lost, it reads again and repeats.
func (c *Client) EditConfigValue(ctx context.Context, name types.NamespacedName, key string, edit func(string) (string, error)) error {
	configMaps := c.core.ConfigMaps(name.Namespace)
	return c.call(ctx, func(ctx context.Context, _ func()) error {
		found, err := configMaps.Get(ctx, name.Name, metav1.GetOptions{})
		right := getConfigMap
		if apierrors.IsNotFound(err) {
			right = createConfigMap
			found, err = c.ensureConfigMap(ctx, name)
		}
		if err != nil {
			return classify(right, err)
		}
		value, err := edit(found.Data[key])
		if err != nil || value == found.Data[key] {
			return err
		}
		patch, err := json.Marshal(struct {
			Metadata metadataPatch     `json:"metadata"`
			Data     map[string]string `json:"data"`
		}{metadataPatch{ResourceVersion: found.ResourceVersion}, map[string]string{key: value}})
		if err != nil {
			return err
		}
		_, err = configMaps.Patch(ctx, name.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: record.FieldManager})
		return classify(patchConfigMap, err)
	})
}

// ensureConfigMap uses server-side apply, because RBAC can limit that to one name, and a plain create it cannot.
// It applies no data, so it does no harm to a ConfigMap that another agent has just made.
func (c *Client) ensureConfigMap(ctx context.Context, name types.NamespacedName) (*corev1.ConfigMap, error) {
	empty := fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}}`, name.Name)
	return c.core.ConfigMaps(name.Namespace).Patch(ctx, name.Name, types.ApplyPatchType, empty, metav1.PatchOptions{FieldManager: record.FieldManager})
}
