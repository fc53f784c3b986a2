//nolint:revive // Local's methods are documented in Node.
package node

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/utils"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/multus"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// runtimeCache is where libcni keeps the result of each successful ADD until its DEL.
const runtimeCache = "/var/lib/cni/results"

const maxEntrySize = 16 << 20

// An Entry is an attachment in a runtime's cache.
type Entry struct {
	claims.Set
	Path, Netns, CNIArgs string
	// Written is its mtime, and Changed its ctime.
	Written, Changed time.Time
	Result           json.RawMessage
	// Shown is what Result says.
	Shown claims.Result
	// Wrapped: its config has the ledger. RunsNetworks: it is Multus's, around other entries.
	Wrapped, RunsNetworks bool
	// PluginDirs are where its caller looks for plugins before the runtime's directories.
	PluginDirs []string

	multus         multus.Settings
	config         []byte
	capabilityArgs state.Object
}

// A FileError is a file in a cache that gives no entry.
type FileError struct {
	Path             string
	Written, Changed time.Time
	// Err is nil if all of it was read: it is damaged, or half written.
	Err error
}

func (e *FileError) Error() string {
	if e.Err == nil {
		return "damaged cache entry " + e.Path
	}
	return fmt.Sprintf("cache entry %s: %v", e.Path, e.Err)
}

func (e *FileError) Unwrap() error { return e.Err }

// ErrNotAFile is the Err of something that no runtime has written.
var ErrNotAFile = errors.New("it is not a regular file")

// EntryName returns the name of the key's file. Two keys can share one.
func EntryName(key state.Key) string { return key.Network + "-" + key.ContainerID + "-" + key.IfName }

func (l Local) Entry(key state.Key) (*Entry, error) {
	for _, dir := range append([]string{runtimeCache}, multus.CacheDirs(l.multus)...) {
		e, err := readEntry(filepath.Join(dir, EntryName(key)))
		if err != nil || e != nil && e.Key == key {
			return e, err
		}
	}
	return nil, nil
}

func (l Local) Cache() iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		known := slices.Clone(l.multus)
		// The list grows, as the runtime's entries for Multus say where that keeps its own.
		for dirs, i := []string{runtimeCache}, 0; i < len(dirs); i++ {
			files, err := os.ReadDir(dirs[i])
			if err != nil && !kernel.Missing(err) && !yield(nil, err) {
				return
			}
			pluginDirs := multus.BinDirs(known, dirs[i])
			for _, file := range files {
				e, err := readEntry(filepath.Join(dirs[i], file.Name()))
				if e != nil {
					e.PluginDirs = pluginDirs
				}
				if e != nil && e.RunsNetworks && !slices.Contains(known, e.multus) {
					known = append(known, e.multus)
				}
				if (e != nil || err != nil) && !yield(e, err) {
					return
				}
			}
			dirs = kernel.Distinct(append(dirs, multus.CacheDirs(known)...))
		}
	}
}

// readEntry returns nils for a file that is absent.
func readEntry(path string) (*Entry, error) {
	info, err := os.Stat(path)
	switch {
	case kernel.Missing(err):
		return nil, nil
	case err != nil:
		return nil, &FileError{Path: path, Err: err}
	case !info.Mode().IsRegular():
		return nil, &FileError{path, info.ModTime(), kernel.Changed(info), ErrNotAFile}
	case info.Size() > maxEntrySize:
		return nil, &FileError{path, info.ModTime(), kernel.Changed(info), nil}
	}
	data, err := os.ReadFile(path)
	if kernel.Missing(err) {
		return nil, nil
	}
	e := ParseEntry(data)
	if e == nil || err != nil {
		return nil, &FileError{path, info.ModTime(), kernel.Changed(info), err}
	}
	e.Path, e.Written, e.Changed = path, info.ModTime(), kernel.Changed(info)
	return e, nil
}

// ParseEntry returns nil for a damaged one.
func ParseEntry(data []byte) *Entry {
	var cached struct {
		NetworkName, ContainerID, IfName, Netns string
		Config                                  []byte
		CNIArgs                                 [][2]string
		CapabilityArgs                          state.Object
		Result                                  json.RawMessage
	}
	if json.NewDecoder(bytes.NewReader(data)).Decode(&cached) != nil || cached.ContainerID == "" {
		return nil
	}
	var args []string
	for _, pair := range cached.CNIArgs {
		args = append(args, strings.Join(pair[:], "="))
	}
	e := &Entry{Result: cached.Result, config: cached.Config, capabilityArgs: cached.CapabilityArgs}
	e.CNIArgs, e.Shown = strings.Join(args, ";"), claims.ParseResult(cached.Result, cached.IfName)
	e.Netns = cmp.Or(cached.Netns, e.Shown.Sandbox) // containerd 1.6 stores no netns.

	intent := state.Intent{CNIArgs: e.CNIArgs}
	intent.Key = state.Key{Network: cached.NetworkName, ContainerID: cached.ContainerID, IfName: cached.IfName}
	intent.Chain, e.Wrapped = netconf.Flatten(cached.Config)
	intent.Chain.RuntimeConfig = cached.CapabilityArgs
	e.Set = claims.New(&intent, e.Shown)
	e.multus, e.RunsNetworks = multus.SettingsOf(&intent.Chain)
	return e
}

// Config returns the entry's plugins as the delegates of a ledger's config entry.
func (e *Entry) Config() *netconf.Config {
	config := netconf.FromCache(e.config, e.Shown.Version, e.capabilityArgs)
	config.Network = e.Network
	return config
}

// CNIPath returns where the entry's caller looks for plugins, given where the runtime does.
func (e *Entry) CNIPath(runtimes string) string {
	return netconf.WithoutShims(slices.Concat(e.PluginDirs, filepath.SplitList(runtimes)))
}

// Files returns what its caller would delete after a DEL.
func (e *Entry) Files() []string {
	if e.RunsNetworks && utils.ValidateContainerID(e.ContainerID) == nil {
		return []string{e.multus.ContainerFile(e.ContainerID), e.Path}
	}
	return []string{e.Path}
}

func (Local) Unchanged(e *Entry) bool {
	info, err := os.Stat(e.Path)
	return err == nil && info.ModTime().Equal(e.Written)
}
