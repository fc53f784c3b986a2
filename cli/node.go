package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/runtimes"
)

// A node is where a runtime looks for plugins and configs.
type node struct {
	binDir, confDir string
	// runtimes are those that read confDir. In a container there are none.
	runtimes []runtimes.Runtime
	// chosen says which directories no flag gave, and where they come from.
	chosen string
}

func defineNode(flags *pflag.FlagSet) *node {
	var n node
	flags.StringVar(&n.binDir, "bin-dir", "", "the runtime's plugin directory (default: from its config, else "+runtimes.DefaultBinDir+")")
	flags.StringVar(&n.confDir, "conf-dir", "", "the runtime's config directory (default: from its config, else "+runtimes.DefaultConfDir+")")
	return &n
}

// locate fills in the directories that no flag gave. If it cannot tell, it
// returns an error and leaves its best guess.
func (n *node) locate() error {
	found, err := runtimes.Find("")
	guessing := n.binDir == "" || n.confDir == ""
	fitting := slices.DeleteFunc(slices.Clone(found), func(r runtimes.Runtime) bool {
		return n.confDir != "" && !runtimes.SameDir(r.ConfDir, n.confDir) || n.binDir != "" && !r.Uses(n.binDir)
	})
	source := "the defaults, as no runtime's config was found"
	if len(fitting) > 0 {
		first := fitting[0]
		n.binDir, n.confDir = cmp.Or(n.binDir, mainDir(first.BinDirs)), cmp.Or(n.confDir, first.ConfDir)
		source = fmt.Sprintf("as %s does (%s)", first.Name, first.Source)
		for _, other := range fitting[1:] {
			if !other.Uses(n.binDir) || !runtimes.SameDir(other.ConfDir, n.confDir) {
				err = errors.Join(err, fmt.Errorf("%s and %s name different directories", first.Source, other.Source))
			}
		}
	}
	n.binDir, _ = filepath.Abs(cmp.Or(n.binDir, runtimes.DefaultBinDir))
	n.confDir, _ = filepath.Abs(cmp.Or(n.confDir, runtimes.DefaultConfDir))
	n.runtimes = slices.DeleteFunc(found, func(r runtimes.Runtime) bool { return !runtimes.SameDir(r.ConfDir, n.confDir) })
	if !guessing {
		return nil
	}
	n.chosen = fmt.Sprintf("using plugins in %s and configs in %s, %s", n.binDir, n.confDir, source)
	if err != nil {
		return fmt.Errorf("cannot tell the runtime's directories, so give --bin-dir and --conf-dir: %w", err)
	}
	return nil
}

// mainDir chooses among a runtime's plugin directories: the one that has the ledger, else the first that has anything.
func mainDir(dirs []string) string {
	for i, dir := range dirs {
		if filepath.Base(dir) == netconf.ShimDir {
			dirs = slices.Concat(dirs[:i], []string{filepath.Dir(filepath.Clean(dir))}, dirs[i+1:])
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

func (n *node) binary() string { return filepath.Join(n.binDir, netconf.Type) }

// cniPath returns binDir, and the other directories of the runtimes that use it.
func (n *node) cniPath() string {
	var dirs []string
	for _, r := range n.runtimes {
		if r.Uses(n.binDir) {
			dirs = append(dirs, r.BinDirs...)
		}
	}
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return filepath.Base(dir) == netconf.ShimDir })
	return cmp.Or(strings.Join(dirs, ":"), n.binDir)
}

// runtimePath returns the PATH of the runtime's process, or "".
func (n *node) runtimePath() string {
	if len(n.runtimes) == 0 {
		return ""
	}
	return n.runtimes[0].Path
}

// checkBinDir fails if a runtime that reads our configs would not find the ledger.
func (n *node) checkBinDir() error {
	if len(n.runtimes) == 0 || slices.ContainsFunc(n.runtimes, func(r runtimes.Runtime) bool { return r.Uses(n.binDir) }) {
		return nil
	}
	r := n.runtimes[0]
	return fmt.Errorf("%s takes its plugins from %s (see %s), and not from %s", r.Name, strings.Join(r.BinDirs, ", "), r.Source, n.binDir)
}

// configs lists the network configs in the runtimes' order.
func (n *node) configs() ([]string, error) { return configsIn(n.confDir) }

func configsIn(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// runtimeEditor reads a file in a config directory, where all but a .conflist is one plugin.
func runtimeEditor(path string) conflist.Editor {
	if filepath.Ext(path) != ".conflist" {
		return conflist.Editor{Extension: ".conf"}
	}
	return editorOf(path)
}

func inspect(path string) (*configFile, error) { return editConfig(path, runtimeEditor(path).Inspect) }
