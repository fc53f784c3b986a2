package claims

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// CacheDirs are where libcni and Multus keep the result of each successful ADD until its DEL.
var CacheDirs = []string{"/var/lib/cni/results", "/var/lib/cni/multus/results"}

const maxEntrySize = 16 << 20

var errDamagedEntry = errors.New("damaged cache entry")

// An Entry is an attachment in a runtime's cache.
type Entry struct {
	Set
	Path, Netns, CNIArgs string
	Result               json.RawMessage
	Written              time.Time
	// Wrapped: its config has the ledger. RunsNetworks: it is Multus's, around other entries.
	Wrapped, RunsNetworks bool

	result         result
	config         []byte
	capabilityArgs state.Object
}

func entryName(key state.Key) string { return key.Network + "-" + key.ContainerID + "-" + key.IfName }

// absent reports whether a failure to read shows that there is nothing for us to see.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG) || errors.Is(err, unix.ESRCH) ||
		errors.Is(err, fs.ErrPermission) && pin.InUserNamespace()
}

// ReadEntry returns nil for one that is absent, or damaged and from an earlier boot.
func ReadEntry(path string) (*Entry, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var cached struct {
		NetworkName, ContainerID, IfName, Netns string
		Config                                  []byte
		CNIArgs                                 [][2]string
		CapabilityArgs                          state.Object
		Result                                  json.RawMessage
	}
	if err := json.NewDecoder(io.LimitReader(file, maxEntrySize)).Decode(&cached); err != nil || cached.ContainerID == "" {
		// libcni does not sync, so a power cut leaves empty entries. Their pods went with it.
		if info.ModTime().Before(liveness.BootTime()) {
			return nil, nil
		}
		return nil, fmt.Errorf("%w %s", errDamagedEntry, path)
	}
	var args []string
	for _, pair := range cached.CNIArgs {
		args = append(args, strings.Join(pair[:], "="))
	}
	e := &Entry{
		Path: path, CNIArgs: strings.Join(args, ";"), Result: cached.Result, Written: info.ModTime(),
		result: parseResult(cached.Result, cached.IfName), config: cached.Config, capabilityArgs: cached.CapabilityArgs,
	}
	intent := state.Intent{Key: state.Key{Network: cached.NetworkName, ContainerID: cached.ContainerID, IfName: cached.IfName}, CNIArgs: e.CNIArgs}
	intent.Chain, e.Wrapped = netconf.Flatten(cached.Config)
	e.RunsNetworks = netconf.RunsNetworks(&intent.Chain)
	intent.Chain.RuntimeConfig = cached.CapabilityArgs
	// containerd 1.6 stores no netns.
	e.Set, e.Netns = newSet(&intent, e.result), cmp.Or(cached.Netns, e.result.sandbox)
	return e, nil
}

// Config returns the entry's plugins as the delegates of a ledger's entry.
func (e *Entry) Config() *netconf.Config {
	var result struct{ CNIVersion string }
	_ = json.Unmarshal(e.Result, &result)
	config := netconf.FromCache(e.config, result.CNIVersion, e.capabilityArgs)
	config.Network = e.Network
	return config
}

// Unchanged reports whether the file is still the one that was read.
func (e *Entry) Unchanged() bool {
	info, err := os.Stat(e.Path)
	return err == nil && info.ModTime().Equal(e.Written)
}
