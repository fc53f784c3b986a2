// Package multus holds all that the ledger knows of Multus: its directories,
// its settings and its daemon.
package multus

import (
	"cmp"
	"path/filepath"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// Settings are the directories in the config of Multus.
type Settings struct {
	// BinDir is searched for plugins before the runtime's directories.
	BinDir string
	// CNIDir holds its cache, and a file for each container with that one's networks.
	CNIDir string
}

// Defaults are the settings of a config that names no directory.
var Defaults = Settings{BinDir: "/opt/cni/bin", CNIDir: "/var/lib/cni/multus"}

// Entry returns the plugin of a chain that is Multus.
func Entry(chain *state.Chain) (entry state.Delegate, found bool) {
	for _, d := range chain.Delegates {
		if netconf.TraitsOf(d.Type).RunsNetworks {
			return d, true
		}
	}
	return entry, false
}

// SettingsOf returns the settings of a chain that has Multus.
func SettingsOf(chain *state.Chain) (settings Settings, found bool) {
	entry, found := Entry(chain)
	settings.BinDir = cmp.Or(netconf.Text(entry, "binDir"), Defaults.BinDir)
	settings.CNIDir = cmp.Or(netconf.Text(entry, "cniDir"), Defaults.CNIDir)
	return settings, found
}

// CacheDir is where Multus keeps the result of each network's ADD.
func (s Settings) CacheDir() string { return filepath.Join(s.CNIDir, "results") }

// ContainerFile lists a container's networks for its DEL. The ID must be valid.
func (s Settings) ContainerFile(id string) string { return filepath.Join(s.CNIDir, id) }

// CacheDirs returns the cache of each of the settings, and the default one.
func CacheDirs(known []Settings) (dirs []string) {
	for _, settings := range known {
		dirs = append(dirs, settings.CacheDir())
	}
	return append(dirs, Defaults.CacheDir())
}

// BinDirs returns where Multus has looked for the plugins of the entries in a cache. A runtime's gives none.
func BinDirs(known []Settings, cacheDir string) (dirs []string) {
	for _, settings := range known {
		if settings.CacheDir() == cacheDir {
			dirs = append(dirs, settings.BinDir)
		}
	}
	if dirs == nil && cacheDir == Defaults.CacheDir() {
		return []string{Defaults.BinDir}
	}
	return dirs
}

// SettingsIn returns the settings of each of the node's networks that has Multus.
func SettingsIn(networks map[string]state.Chain) (all []Settings) {
	for _, chain := range networks {
		if settings, found := SettingsOf(&chain); found {
			all = append(all, settings)
		}
	}
	return all
}
