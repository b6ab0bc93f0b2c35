package main

import (
	"context"
	"crypto/sha256"
	"fmt"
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
