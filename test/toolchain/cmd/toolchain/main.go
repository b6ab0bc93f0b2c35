// Toolchain installs the named tools, and prints their folders in the form of a
// PATH variable.
//
//	PATH="$(go run ./test/toolchain/cmd/toolchain buf protoc-gen-go):$PATH" buf generate
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/test/toolchain"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: toolchain TOOL...")
		os.Exit(2)
	}
	var dirs []string
	for _, name := range os.Args[1:] {
		path, err := toolchain.Path(context.Background(), toolchain.Tool(name))
		if err != nil {
			fmt.Fprintln(os.Stderr, "toolchain:", err)
			os.Exit(1)
		}
		dirs = append(dirs, filepath.Dir(path))
	}
	fmt.Println(strings.Join(dirs, string(os.PathListSeparator)))
}
