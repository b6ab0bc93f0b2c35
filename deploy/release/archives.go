package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path"
	"time"
)

func (r release) writeArchives(ctx context.Context) error {
	var sums []byte
	for _, p := range r.platforms {
		name := fmt.Sprintf("sluice_%s_%s_%s", r.version, p.os, p.arch)
		files, err := r.compile(ctx, p, name+"/")
		if err != nil {
			return err
		}
		license, err := r.license(name + "/")
		if err != nil {
			return err
		}
		plugin := file{name: name + "/kubectl-sluice", mode: 0o755, link: "sluice"}
		archive, err := tarOf(append(files, plugin, license))
		if err != nil {
			return err
		}
		if archive, err = gzipOf(archive); err != nil {
			return err
		}
		if err := r.write(name+".tar.gz", archive); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s.tar.gz\n", sha256.Sum256(archive), name)
	}
	return r.write("SHA256SUMS", sums)
}

// A file is a regular one or, given a link, a symbolic link.
type file struct {
	name string
	mode int64
	data []byte
	link string
}

// tarOf archives the files and their directories, with no owner or time of this machine's.
func tarOf(files []file) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	epoch := time.Unix(0, 0)

	seen := map[string]bool{".": true}
	var addDir func(string) error
	addDir = func(dir string) error {
		if seen[dir] {
			return nil
		}
		seen[dir] = true
		if err := addDir(path.Dir(dir)); err != nil {
			return err
		}
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755, ModTime: epoch})
	}

	for _, f := range files {
		if err := addDir(path.Dir(f.name)); err != nil {
			return nil, err
		}
		header := &tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data)), ModTime: epoch}
		if f.link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.link
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

// tarOfDir is tarOf for the files of a directory.
func tarOfDir(dir fs.FS) ([]byte, error) {
	var files []file
	err := fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(dir, name)
		files = append(files, file{name: name, mode: 0o644, data: data})
		return err
	})
	if err != nil {
		return nil, err
	}
	return tarOf(files)
}

func gzipOf(data []byte) ([]byte, error) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	if _, err := w.Write(data); err != nil {
		return nil, err
	}
	err := w.Close()
	return out.Bytes(), err
}
