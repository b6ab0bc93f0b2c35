package main

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	_ "crypto/sha256" // For package digest.

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// imageConfig has to agree with the Dockerfile; test/deploy compares them.
var imageConfig = oci.ImageConfig{
	User: "65532:65532",
	Env:  []string{"PATH=/usr/bin"},
	Cmd:  []string{"sluice-agent"},
}

// rootFS is all that the image holds: no shell, no libc.
func (r release) rootFS(ctx context.Context, p platform) ([]file, error) {
	if p.os != "linux" {
		return nil, fmt.Errorf("the image is for linux, not %s", p.os)
	}
	files, err := r.compile(ctx, p, "usr/bin/")
	if err != nil {
		return nil, err
	}
	license, err := r.license("usr/share/doc/sluice/")
	return append(files, license, file{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, data: publicRoots()}), err
}

// publicRoots returns Mozilla's roots as pinned in go.mod, rather than this
// machine's, which may include a private one.
func publicRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is distrusted after some date.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

func (r release) writeRootFS(ctx context.Context) error {
	if len(r.platforms) != 1 {
		return errors.New("rootfs takes one platform")
	}
	files, err := r.rootFS(ctx, r.platforms[0])
	if err != nil {
		return err
	}
	for _, f := range files {
		path := filepath.Join(r.out, f.name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // The image's user is not the owner.
			return err
		}
		if err := os.WriteFile(path, f.data, fs.FileMode(f.mode)); err != nil {
			return err
		}
	}
	return nil
}

func (r release) writeImage(ctx context.Context) error {
	var l layout
	var manifests []oci.Descriptor
	for _, p := range r.platforms {
		manifest, err := r.addImage(ctx, &l, p)
		if err != nil {
			return err
		}
		manifests = append(manifests, manifest)
	}
	// One named entry for all platforms, so that tools copy them as one image.
	image, err := addJSON(&l, oci.MediaTypeImageIndex, indexOf(manifests...))
	if err != nil {
		return err
	}
	image.Annotations = map[string]string{oci.AnnotationRefName: r.version}
	index, err := json.Marshal(indexOf(image))
	if err != nil {
		return err
	}
	marker, err := json.Marshal(oci.ImageLayout{Version: oci.ImageLayoutVersion})
	if err != nil {
		return err
	}
	archive, err := tarOf(append(l.blobs,
		file{name: oci.ImageIndexFile, mode: 0o644, data: index},
		file{name: oci.ImageLayoutFile, mode: 0o644, data: marker}))
	if err != nil {
		return err
	}
	return r.write("sluice-image.tar", archive)
}

func (r release) addImage(ctx context.Context, l *layout, p platform) (oci.Descriptor, error) {
	files, err := r.rootFS(ctx, p)
	if err != nil {
		return oci.Descriptor{}, err
	}
	layer, err := tarOf(files)
	if err != nil {
		return oci.Descriptor{}, err
	}
	compressed, err := gzipOf(layer)
	if err != nil {
		return oci.Descriptor{}, err
	}
	target := oci.Platform{OS: p.os, Architecture: p.arch}
	config, err := addJSON(l, oci.MediaTypeImageConfig, oci.Image{
		Platform: target, Config: imageConfig,
		RootFS: oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	})
	if err != nil {
		return oci.Descriptor{}, err
	}
	manifest, err := addJSON(l, oci.MediaTypeImageManifest, oci.Manifest{
		Versioned: schemaVersion, MediaType: oci.MediaTypeImageManifest,
		Config: config, Layers: []oci.Descriptor{l.add(oci.MediaTypeImageLayerGzip, compressed)},
		Annotations: map[string]string{oci.AnnotationVersion: r.version, oci.AnnotationLicenses: "Apache-2.0"},
	})
	manifest.Platform = &target
	return manifest, err
}

var schemaVersion = specs.Versioned{SchemaVersion: 2}

func indexOf(manifests ...oci.Descriptor) oci.Index {
	return oci.Index{Versioned: schemaVersion, MediaType: oci.MediaTypeImageIndex, Manifests: manifests}
}

// layout collects the content-addressed files of an OCI image layout.
type layout struct{ blobs []file }

func (l *layout) add(mediaType string, data []byte) oci.Descriptor {
	sum := digest.FromBytes(data)
	l.blobs = append(l.blobs, file{name: oci.ImageBlobsDir + "/sha256/" + sum.Encoded(), mode: 0o644, data: data})
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}

func addJSON[T oci.Image | oci.Manifest | oci.Index](l *layout, mediaType string, document T) (oci.Descriptor, error) {
	data, err := json.Marshal(document)
	return l.add(mediaType, data), err
}
