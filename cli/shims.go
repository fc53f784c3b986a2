package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/internal/runtimes"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// Links are relative, since Multus and installers see the directory under other paths.
const shimTarget = "../" + netconf.Type

func (n *node) shimDir() string { return filepath.Join(n.binDir, netconf.ShimDir) }

// plugins lists the executables in binDir, less the ledger.
func (n *node) plugins() (names []string, err error) {
	entries, err := os.ReadDir(n.binDir)
	for _, entry := range entries {
		name := entry.Name()
		info, err := os.Stat(filepath.Join(n.binDir, name))
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && !strings.HasPrefix(name, ".") && name != netconf.Type {
			names = append(names, name)
		}
	}
	return names, err
}

// links returns the target of each link of ours in the directory of shims: the ledger, or the plugin itself.
func (n *node) links() map[string]string {
	targets := map[string]string{}
	entries, _ := os.ReadDir(n.shimDir())
	for _, entry := range entries {
		if target, _ := os.Readlink(filepath.Join(n.shimDir(), entry.Name())); target == shimTarget || target == "../"+entry.Name() {
			targets[entry.Name()] = target
		}
	}
	return targets
}

func (n *node) hasShim(plugin string) bool {
	target, _ := os.Readlink(filepath.Join(n.shimDir(), plugin))
	return target == shimTarget && plugin != netconf.Type
}

func (n *node) hasShims() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(n.links())), n.hasShim)
}

// shimsAreWholePath reports whether Multus would look nowhere else. Its daemon has no CNI_PATH.
func (n *node) shimsAreWholePath() bool {
	paths, _ := n.configs()
	return n.links()[netconf.Type] != "" || slices.ContainsFunc(paths, func(path string) bool {
		file, err := inspect(path)
		if err != nil {
			return false
		}
		entry, isMultus := file.multusEntry()
		return isMultus && (netconf.TraitsOf(entry.Type).Daemon != "" || n.checkBinDir() != nil)
	})
}

// plainLinks returns a link to each binary itself, unless the runtime takes that from another directory.
func (n *node) plainLinks() (map[string]string, error) {
	names, err := n.plugins()
	links := map[string]string{}
	for _, name := range names {
		if path, _ := delegate.Find(name, n.cniPath()); runtimes.SameDir(filepath.Dir(path), n.binDir) {
			links[name] = "../" + name
		}
	}
	if n.shimsAreWholePath() {
		links[netconf.Type] = shimTarget
	}
	return links, err
}

// setLinks makes those the only links of ours. No call finds one missing meanwhile.
func (n *node) setLinks(wanted map[string]string) (failures error) {
	present := n.links()
	for name, target := range wanted {
		if path, draft := filepath.Join(n.shimDir(), name), filepath.Join(n.shimDir(), fmt.Sprint(".draft-", os.Getpid())); present[name] != target {
			_ = os.Remove(draft)
			failures = errors.Join(failures, os.Symlink(target, draft), os.Rename(draft, path))
		}
	}
	for name := range present {
		if wanted[name] == "" {
			failures = errors.Join(failures, os.Remove(filepath.Join(n.shimDir(), name)))
		}
	}
	return failures
}

func (in *installer) linkShims() (outcome string, err error) {
	plugins, err := in.plugins()
	if err != nil {
		return "", err
	}
	plugins = slices.DeleteFunc(plugins, func(name string) bool { return !netconf.WantsShim(name) })
	wanted := map[string]string{}
	if in.shimsAreWholePath() {
		if wanted, err = in.plainLinks(); err != nil {
			return "", err
		}
	} else if err := in.checkBinDir(); err != nil && !in.force {
		return "", fmt.Errorf("no shims are made: %w; --force makes them anyway", err)
	}
	for _, name := range plugins {
		wanted[name] = shimTarget
	}
	if len(plugins) == 0 && !in.hasShims() {
		return "", fmt.Errorf("no plugin in %s yet; if the runtime has another plugin directory, give --bin-dir", in.binDir)
	}
	if err := os.MkdirAll(in.shimDir(), 0o755); err != nil {
		return "", err
	}
	if err := in.settleShimSettings(); err != nil {
		return "", err
	}
	if in.settings == nil {
		in.settings = in.shimSettings()
	}
	return fmt.Sprintf("%s has shims for %d plugins. New pods are protected once it comes first; set one of these:\n  %s",
		in.shimDir(), len(plugins), strings.Join(in.settings, "\n  ")), in.setLinks(wanted)
}

// settleShimSettings writes down the directories that flags gave, as wrap does in an entry.
func (in *installer) settleShimSettings() error {
	path, settings := filepath.Join(in.shimDir(), netconf.ShimSettings), netconf.ReadShimSettings(in.shimDir())
	if err := settings.BadKey(); err != nil || settings.Store == in.storeOf(settings) {
		return err
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s names other directories than --data-dir and --run-dir; edit it", path)
	}
	text, err := json.Marshal(map[string]string{"dataDir": in.store.DataDir, "runDir": in.store.RunDir})
	if err != nil {
		return err
	}
	return replaceFile(path, bytes.NewReader(append(text, '\n')), attributes{mode: 0o644}, nil)
}

// shimSettings returns each setting that would put the shims first on this node.
func (n *node) shimSettings() (settings []string) {
	dirs := append([]string{n.shimDir()}, filepath.SplitList(n.cniPath())...)
	list, _ := json.Marshal(dirs)
	only, _ := json.Marshal(n.shimDir())
	has := func(name string) bool {
		return len(n.runtimes) == 0 || slices.ContainsFunc(n.runtimes, func(r runtimes.Runtime) bool { return r.Name == name && r.Uses(n.binDir) })
	}
	if _, onMultus := n.multus(); onMultus || len(n.runtimes) == 0 {
		settings = append(settings, fmt.Sprintf(`Multus:         "binDir": %s`, only))
	}
	if has(runtimes.Containerd) {
		settings = append(settings, fmt.Sprintf("containerd 2.1: bin_dirs = %s, in place of bin_dir", list))
	}
	if has(runtimes.CRIO) {
		settings = append(settings, fmt.Sprintf("CRI-O:          plugin_dirs = %s", list))
	}
	if len(n.runtimes) == 0 {
		settings = append(settings, "others:         CNI_PATH="+shellWord(strings.Join(dirs, ":")))
	}
	return settings
}

func (n *node) multus() (entry state.Delegate, found bool) {
	file, err := n.runtimeConfig()
	if err != nil {
		return entry, false
	}
	return file.multusEntry()
}

// shimsComeFirst reports whether any setting that we can see has them before the plugins.
func (n *node) shimsComeFirst() bool {
	entry, _ := n.multus()
	paths := [][]string{{netconf.Text(entry, "binDir")}, filepath.SplitList(os.Getenv("CNI_PATH"))}
	for _, r := range n.runtimes {
		paths = append(paths, r.BinDirs)
	}
	return slices.ContainsFunc(paths, func(dirs []string) bool {
		first := slices.IndexFunc(dirs, func(dir string) bool { return filepath.Base(dir) == netconf.ShimDir || runtimes.SameDir(dir, n.binDir) })
		return first >= 0 && filepath.Base(dirs[first]) == netconf.ShimDir
	})
}

// bypassShims points a link at each plugin itself. Removing them could break a
// caller whose setting names only this directory.
func (n *node) bypassShims() error {
	wanted, err := n.plainLinks()
	if err != nil {
		return err
	}
	return n.setLinks(wanted)
}
