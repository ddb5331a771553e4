package sandbox

import "runtime/debug"

// release is set by the linker when packages are made.
var release string

// Release names this build.
func Release() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "development"
}
