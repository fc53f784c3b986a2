package install

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/internal/runtimes"
)

// Locate fills in the directories that no flag gave. If it cannot tell, it
// returns an error and leaves its best guess.
func (s *Session) Locate() error {
	found, err := runtimes.Find("")
	guessing := s.BinDir == "" || s.ConfDir == ""
	fitting := slices.DeleteFunc(slices.Clone(found), s.contradicts)
	source := "the defaults, as no runtime's config was found"
	if len(fitting) > 0 {
		first := fitting[0]
		s.BinDir = cmp.Or(s.BinDir, mainDir(first.BinDirs))
		s.ConfDir = cmp.Or(s.ConfDir, first.ConfDir)
		source = fmt.Sprintf("as %s does (%s)", first.Name, first.Source)
		for _, other := range fitting[1:] {
			if s.contradicts(other) {
				err = errors.Join(err, fmt.Errorf("%s and %s name different directories", first.Source, other.Source))
			}
		}
	}
	s.BinDir, _ = filepath.Abs(cmp.Or(s.BinDir, runtimes.DefaultBinDir))
	s.ConfDir, _ = filepath.Abs(cmp.Or(s.ConfDir, runtimes.DefaultConfDir))
	s.runtimes = slices.DeleteFunc(found, func(r runtimes.Runtime) bool {
		return !runtimes.SameDir(r.ConfDir, s.ConfDir)
	})
	if !guessing {
		return nil
	}
	s.chosen = fmt.Sprintf("using plugins in %s and configs in %s, %s", s.BinDir, s.ConfDir, source)
	if err != nil {
		return fmt.Errorf("cannot tell the runtime's directories, so give --bin-dir and --conf-dir: %w", err)
	}
	return nil
}

// contradicts reports whether a runtime has other directories than those known so far.
func (s *Session) contradicts(r runtimes.Runtime) bool {
	return s.ConfDir != "" && !runtimes.SameDir(r.ConfDir, s.ConfDir) || s.BinDir != "" && !r.Uses(s.BinDir)
}

// mainDir chooses among a runtime's plugin directories: the one that has the ledger, else the first that has anything.
func mainDir(dirs []string) string {
	dirs = slices.Clone(dirs)
	for i, dir := range dirs {
		if isShimDir(dir) {
			dirs[i] = filepath.Dir(filepath.Clean(dir))
		}
	}
	for _, pattern := range []string{netconf.Type, "*"} {
		for _, dir := range dirs {
			if matches, _ := fs.Glob(os.DirFS(dir), pattern); len(matches) > 0 {
				return dir
			}
		}
	}
	return dirs[0]
}

// binDirUsers returns the runtimes that look for plugins in BinDir.
func (s *Session) binDirUsers() []runtimes.Runtime {
	return slices.DeleteFunc(slices.Clone(s.runtimes), func(r runtimes.Runtime) bool { return !r.Uses(s.BinDir) })
}

// cniPath returns BinDir, and the other directories of the runtimes that use it.
func (s *Session) cniPath() string {
	var dirs []string
	for _, r := range s.binDirUsers() {
		dirs = append(dirs, r.BinDirs...)
	}
	return cmp.Or(strings.Join(slices.DeleteFunc(dirs, isShimDir), ":"), s.BinDir)
}

// PluginPath is the runtime's CNI_PATH, unless the environment has one and no flag does.
func (s *Session) PluginPath() string {
	if s.Given("bin-dir") {
		return s.cniPath()
	}
	return cmp.Or(os.Getenv("CNI_PATH"), s.cniPath())
}

// runtimePath returns the PATH of the runtime's process, or "".
func (s *Session) runtimePath() string {
	if len(s.runtimes) == 0 {
		return ""
	}
	return s.runtimes[0].Path
}

// checkBinDir fails if a runtime that reads our configs would not find the ledger.
func (s *Session) checkBinDir() error {
	if len(s.runtimes) == 0 || len(s.binDirUsers()) > 0 {
		return nil
	}
	r := s.runtimes[0]
	return fmt.Errorf("%s takes its plugins from %s (see %s), and not from %s",
		r.Name, strings.Join(r.BinDirs, ", "), r.Source, s.BinDir)
}

func isCRIO(r runtimes.Runtime) bool { return r.Name == runtimes.CRIO }

func isContainerd(r runtimes.Runtime) bool { return r.Name == runtimes.Containerd }
