package install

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

	"cni-ledger/internal/console"
	"cni-ledger/internal/multus"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/runtimes"
	"cni-ledger/plugin/delegate"
)

// Links are relative, since Multus and installers see the directory under other paths.
const shimTarget = "../" + netconf.Type

func (s *Session) shimDir() string { return filepath.Join(s.BinDir, netconf.ShimDir) }

func isShimDir(dir string) bool { return filepath.Base(dir) == netconf.ShimDir }

// ShimConfig returns what stands in for a config entry in a call through a shim.
func (s *Session) ShimConfig() *netconf.Config { return netconf.ReadShimSettings(s.shimDir()) }

// plugins lists the executables in BinDir, less the ledger.
func (s *Session) plugins() (names []string, err error) {
	entries, err := os.ReadDir(s.BinDir)
	for _, entry := range entries {
		name := entry.Name()
		info, err := os.Stat(filepath.Join(s.BinDir, name))
		executable := err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
		if executable && !strings.HasPrefix(name, ".") && name != netconf.Type {
			names = append(names, name)
		}
	}
	return names, err
}

// links returns the target of each link of ours in the directory of shims: the ledger, or the plugin itself.
func (s *Session) links() map[string]string {
	targets := map[string]string{}
	entries, _ := os.ReadDir(s.shimDir())
	for _, entry := range entries {
		target, _ := os.Readlink(filepath.Join(s.shimDir(), entry.Name()))
		if target == shimTarget || target == "../"+entry.Name() {
			targets[entry.Name()] = target
		}
	}
	return targets
}

func (s *Session) hasShim(plugin string) bool {
	target, _ := os.Readlink(filepath.Join(s.shimDir(), plugin))
	return target == shimTarget && plugin != netconf.Type
}

func (s *Session) hasShims() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.links())), s.hasShim)
}

// shimsAreWholePath reports whether Multus would look nowhere else.
func (s *Session) shimsAreWholePath() bool {
	return s.links()[netconf.Type] != "" || slices.ContainsFunc(inspectAll(s.ConfDir), func(file *configFile) bool {
		return file.hasMultus() && (multus.Daemon(file.chain()) != "" || s.checkBinDir() != nil)
	})
}

// plainLinks returns a link to each binary itself, unless the runtime takes that from another directory.
func (s *Session) plainLinks() (map[string]string, error) {
	names, err := s.plugins()
	links := map[string]string{}
	for _, name := range names {
		if path, _ := delegate.Find(name, s.cniPath()); runtimes.SameDir(filepath.Dir(path), s.BinDir) {
			links[name] = "../" + name
		}
	}
	if s.shimsAreWholePath() {
		links[netconf.Type] = shimTarget
	}
	return links, err
}

// setLinks makes those the only links of ours. No call finds one missing meanwhile.
func (s *Session) setLinks(wanted map[string]string) (failures error) {
	present := s.links()
	draft := filepath.Join(s.shimDir(), fmt.Sprint(".draft-", os.Getpid()))
	for name, target := range wanted {
		if present[name] != target {
			_ = os.Remove(draft)
			failures = errors.Join(failures, os.Symlink(target, draft))
			failures = errors.Join(failures, os.Rename(draft, filepath.Join(s.shimDir(), name)))
		}
	}
	for name := range present {
		if wanted[name] == "" {
			failures = errors.Join(failures, os.Remove(filepath.Join(s.shimDir(), name)))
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
		wanted, err = in.plainLinks()
		if err != nil {
			return "", err
		}
	} else if err := in.checkBinDir(); err != nil && !in.Force {
		return "", fmt.Errorf("no shims are made: %w; --force makes them anyway", err)
	}
	for _, name := range plugins {
		wanted[name] = shimTarget
	}
	if len(plugins) == 0 && !in.hasShims() {
		return "", fmt.Errorf("no plugin in %s yet; if the runtime has another plugin directory, give --bin-dir",
			in.BinDir)
	}
	if err := os.MkdirAll(in.shimDir(), 0o755); err != nil {
		return "", err
	}
	if err := in.writeShimConfig(); err != nil {
		return "", err
	}
	if in.settings == nil {
		in.settings = in.pathSettings()
	}
	outcome = fmt.Sprintf("%s has shims for %d plugins. New pods are protected once it comes first; "+
		"set one of these:\n  %s", in.shimDir(), len(plugins), strings.Join(in.settings, "\n  "))
	return outcome, in.setLinks(wanted)
}

// writeShimConfig writes down the directories that flags gave, as wrap does in a config entry.
func (s *Session) writeShimConfig() error {
	config := s.ShimConfig()
	if err := config.BadKey(); err != nil || config.Store == s.StoreOf(config) {
		return err
	}
	path := filepath.Join(s.shimDir(), netconf.ShimSettings)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s names other directories than --data-dir and --run-dir; edit it", path)
	}
	text, _ := json.Marshal(map[string]string{"dataDir": s.Store.DataDir, "runDir": s.Store.RunDir})
	return WriteFile(path, bytes.NewReader(append(text, '\n')), 0o644)
}

// pathSettings returns each setting that would put the shims first on this node.
func (s *Session) pathSettings() (settings []string) {
	dirs := append([]string{s.shimDir()}, filepath.SplitList(s.cniPath())...)
	list, _ := json.Marshal(dirs)
	unknown := len(s.runtimes) == 0
	if _, onMultus := multus.Entry(s.runtimeChain()); unknown || onMultus {
		settings = append(settings, "Multus:         "+multus.BinDirSetting(s.shimDir()))
	}
	if unknown || slices.ContainsFunc(s.binDirUsers(), isContainerd) {
		settings = append(settings, fmt.Sprintf("containerd 2.1: bin_dirs = %s, in place of bin_dir", list))
	}
	if unknown || slices.ContainsFunc(s.binDirUsers(), isCRIO) {
		settings = append(settings, fmt.Sprintf("CRI-O:          plugin_dirs = %s", list))
	}
	if unknown {
		settings = append(settings, "others:         CNI_PATH="+console.ShellWord(strings.Join(dirs, ":")))
	}
	return settings
}

// shimsComeFirst reports whether any setting that we can see has them before the plugins.
func (s *Session) shimsComeFirst() bool {
	settings, _ := multus.SettingsOf(s.runtimeChain())
	paths := [][]string{{settings.BinDir}, filepath.SplitList(os.Getenv("CNI_PATH"))}
	for _, r := range s.runtimes {
		paths = append(paths, r.BinDirs)
	}
	return slices.ContainsFunc(paths, s.hasShimsFirst)
}

func (s *Session) hasShimsFirst(dirs []string) bool {
	first := slices.IndexFunc(dirs, func(dir string) bool { return isShimDir(dir) || runtimes.SameDir(dir, s.BinDir) })
	return first >= 0 && isShimDir(dirs[first])
}
