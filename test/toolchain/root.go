package toolchain

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
)

const moduleLine = "module github.com/sluice/sluice\n"

// Read at start-up, because tests may change directory.
var startDir, errStartDir = os.Getwd()

// Root returns the top of the checkout in which the process was started.
func Root() (string, error) {
	if errStartDir != nil {
		return "", errStartDir
	}
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if mod, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil && bytes.Contains(mod, []byte(moduleLine)) {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("%s is not inside a checkout of Sluice", startDir)
		}
	}
}
