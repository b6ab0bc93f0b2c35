// Release builds what is shipped, with nothing but Go. It is a module of its own
// so that its dependencies stay out of the programs'.
//
//	release [flags] archives   a .tar.gz for each platform, and SHA256SUMS
//	release [flags] image      the container image, as an OCI archive
//	release [flags] rootfs     the image's files, for the Dockerfile
//
// The output depends only on the source, the version and the Go toolchain.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const versionVariable = "github.com/sluice/sluice/internal/base/version.version"

var programs = []string{"sluice", "sluice-agent", "sluice-server"}

type platform struct{ os, arch string }

type release struct {
	source, out, version string
	platforms            []platform
}

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var r release
	flag.StringVar(&r.source, "source", "../..", "the top of the checkout")
	flag.StringVar(&r.out, "out", "../../dist", "the directory to write to")
	flag.StringVar(&r.version, "version", "dev", "what --version prints")
	platforms := flag.String("platforms", "linux/amd64", "OS/ARCH pairs, separated by commas")
	flag.Parse()

	if r.version == "" || strings.ContainsAny(r.version, "/ \t'\"") {
		return fmt.Errorf("version %q cannot be part of a file name", r.version)
	}
	for pair := range strings.SplitSeq(*platforms, ",") {
		goos, arch, ok := strings.Cut(pair, "/")
		if !ok || goos == "" || arch == "" || strings.Contains(arch, "/") {
			return fmt.Errorf("platform %q is not like linux/amd64", pair)
		}
		r.platforms = append(r.platforms, platform{goos, arch})
	}
	if err := os.MkdirAll(r.out, 0o750); err != nil {
		return err
	}
	switch flag.Arg(0) {
	case "archives":
		return r.writeArchives(ctx)
	case "image":
		return r.writeImage(ctx)
	case "rootfs":
		return r.writeRootFS(ctx)
	default:
		return errors.New("say what to build: archives, image or rootfs")
	}
}

// compile returns the three static programs, as files under dir.
func (r release) compile(ctx context.Context, p platform, dir string) ([]file, error) {
	fmt.Fprintf(os.Stderr, "Compiling for %s/%s\n", p.os, p.arch)
	built := filepath.Join("bin", p.os+"_"+p.arch)
	//nolint:gosec // The arguments are the caller's own flags.
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags=grpcnotrace", // As in the Makefile.
		"-ldflags", "-s -w -X "+versionVariable+"="+r.version, "-o", built+"/", "./cmd/...")
	cmd.Dir, cmd.Stderr = r.source, os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.os, "GOARCH="+p.arch)
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("compile for %s/%s: %w", p.os, p.arch, err)
	}
	var files []file
	for _, name := range programs {
		data, err := os.ReadFile(filepath.Join(r.source, built, name))
		if err != nil {
			return nil, err
		}
		files = append(files, file{name: dir + name, mode: 0o755, data: data})
	}
	return files, nil
}

func (r release) license(dir string) (file, error) {
	data, err := os.ReadFile(filepath.Join(r.source, "LICENSE"))
	return file{name: dir + "LICENSE", mode: 0o644, data: data}, err
}

func (r release) write(name string, data []byte) error {
	path := filepath.Join(r.out, name)
	fmt.Println(path)
	return os.WriteFile(path, data, 0o644) //nolint:gosec // A release is public.
}
