package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// imageConfig has to agree with the Dockerfile; test/deploy compares them.
var imageConfig = v1.Config{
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
	var index v1.ImageIndex = empty.Index
	for _, p := range r.platforms {
		image, err := r.image(ctx, p)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: p.os, Architecture: p.arch}}})
	}
	dir, err := os.MkdirTemp("", "sluice-image")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// One named entry for all platforms, so that tools copy them as one image.
	named := mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{Annotations: map[string]string{oci.AnnotationRefName: r.version}}}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, named)); err != nil {
		return err
	}
	archive, err := tarOfDir(os.DirFS(dir))
	if err != nil {
		return err
	}
	return r.write("sluice-image.tar", archive)
}

func (r release) image(ctx context.Context, p platform) (v1.Image, error) {
	files, err := r.rootFS(ctx, p)
	if err != nil {
		return nil, err
	}
	archive, err := tarOf(files)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{OS: p.os, Architecture: p.arch, Config: imageConfig, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	annotations := map[string]string{oci.AnnotationVersion: r.version, oci.AnnotationLicenses: "Apache-2.0"}
	return mutate.AppendLayers(mutate.Annotations(image, annotations).(v1.Image), layer) //nolint:forcetypeassert // It returns the type that it is given.
}
