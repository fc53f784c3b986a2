package netconf

import (
	"path/filepath"
	"slices"
	"strings"
)

// WithoutShims returns the CNI_PATH that the caller would have without shims.
func WithoutShims(dirs []string) string {
	var plain []string
	for _, dir := range dirs {
		// A setting may name the shims in place of the plugins' directory.
		if resolved, isShims := ResolveShimDir(dir); !isShims {
			plain = append(plain, Absolute(dir))
		} else if parent := filepath.Dir(resolved); !slices.Contains(dirs, parent) && !slices.Contains(plain, parent) {
			plain = append(plain, parent)
		}
	}
	return strings.Join(plain, ":")
}

// ResolveShimDir reports whether dir is a directory of shims, or a link to one.
func ResolveShimDir(dir string) (resolved string, is bool) {
	resolved = filepath.Clean(Absolute(dir))
	if filepath.Base(resolved) != ShimDir {
		resolved, _ = filepath.EvalSymlinks(resolved)
	}
	return resolved, filepath.Base(resolved) == ShimDir
}

// Absolute keeps a path meaningful to the reaper, which has another working directory.
func Absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" && !filepath.IsAbs(path) {
		return full
	}
	return path
}

// JoinPaths appends to a search path the directories of another that it lacks.
func JoinPaths(first, second string) string {
	dirs := filepath.SplitList(first)
	for _, dir := range filepath.SplitList(second) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
