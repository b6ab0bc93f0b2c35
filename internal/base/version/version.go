// Package version says which build of Sluice is running.
package version

import "runtime/debug"

// version is set at link time, with -ldflags "-X <this package>.version=v1.2.3".
var version string

// String returns the version given to the linker, else the one that the Go
// toolchain derived from the checkout, else "dev".
func String() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
