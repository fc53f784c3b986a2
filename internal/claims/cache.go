package claims

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/internal/device"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// cacheDirs are where libcni and Multus keep the result of each successful ADD until its DEL.
var cacheDirs = []string{"/var/lib/cni/results", "/var/lib/cni/multus/results"}

const maxEntrySize = 16 << 20

var errDamagedEntry = errors.New("damaged cache entry")

// An entry is an attachment in a runtime's cache.
type entry struct {
	Set
	result result
	netns  string
	// wrapped: its config has the ledger. runsNetworks: it is Multus's, around other entries.
	wrapped, runsNetworks bool
	written               time.Time
}

func entryName(key state.Key) string { return key.Network + "-" + key.ContainerID + "-" + key.IfName }

// absent reports whether a failure to read shows that there is nothing for us to see.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG) || errors.Is(err, unix.ESRCH) ||
		errors.Is(err, fs.ErrPermission) && pin.InUserNamespace()
}

// readEntry returns nil for one that is absent.
func readEntry(path string) (*entry, error) {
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
		if info.ModTime().Before(bootTime()) {
			return nil, nil
		}
		return nil, fmt.Errorf("%w %s", errDamagedEntry, path)
	}
	intent := state.Intent{Key: state.Key{Network: cached.NetworkName, ContainerID: cached.ContainerID, IfName: cached.IfName}}
	for _, pair := range cached.CNIArgs {
		intent.CNIArgs += strings.Join(pair[:], "=") + ";"
	}
	e := &entry{result: parseResult(cached.Result, cached.IfName), written: info.ModTime()}
	intent.Chain, e.wrapped = netconf.Flatten(cached.Config)
	e.runsNetworks = netconf.RunsNetworks(&intent.Chain)
	intent.Chain.RuntimeConfig = cached.CapabilityArgs
	// containerd 1.6 stores no netns.
	e.Set, e.netns = newSet(&intent, e.result), cmp.Or(cached.Netns, e.result.sandbox)
	return e, nil
}

func bootTime() time.Time {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// entryFor returns the key's entry, or nil.
func entryFor(key state.Key) (*entry, error) {
	for _, dir := range cacheDirs {
		// Two keys can share a file name.
		if e, err := readEntry(filepath.Join(dir, entryName(key))); err != nil || e != nil && e.Key == key {
			return e, err
		}
	}
	return nil, nil
}

// otherEntries returns the entries of other keys. A damaged one casts doubt only on its own.
func otherEntries(key state.Key) (entries []*entry, err error) {
	for _, dir := range cacheDirs {
		files, listErr := os.ReadDir(dir)
		if !absent(listErr) {
			err = errors.Join(err, listErr)
		}
		for _, file := range files {
			if e, _ := readEntry(filepath.Join(dir, file.Name())); e != nil && e.Key != key {
				entries = append(entries, e)
			}
		}
	}
	return entries, err
}

// liveIn returns the namespace in which the entry's pod lives, or the zero ID.
// Paths get reused, so its link must be there, with the cached MAC or address.
func (e *entry) liveIn() (pin.ID, error) {
	if e.netns == "" {
		return pin.ID{}, nil
	}
	// The second path is for a reaper whose mount namespace misses later pods.
	id, links, err := readNamespace(e.netns, "/proc/1/root"+e.netns)
	there := slices.ContainsFunc(links, func(link device.Link) bool {
		anonymous := e.result.mac == "" && len(e.result.addresses) == 0
		return e.result.mac != "" && link.MAC == e.result.mac || len(common(link.Addresses, e.result.addresses)) > 0 || anonymous && link.Name == e.IfName
	})
	// A DPDK plugin lists an interface that is no link.
	if !there && e.result.hasLink && !slices.ContainsFunc(e.Devices, device.IsLinkless) {
		return pin.ID{}, err
	}
	return id, err
}

// holds reports whether the entry has the record's result, to which later plugins may have added.
func (e *entry) holds(rec *state.Record) bool {
	ours := parseResult(rec.Result, rec.IfName)
	if len(ours.addresses) == 0 {
		return e.result.mac == ours.mac
	}
	return len(common(ours.addresses, e.result.addresses)) == len(ours.addresses)
}

// AddedWithoutUs reports whether a runtime has cached, since a given time, an
// ADD for the key that did not pass through the ledger.
func AddedWithoutUs(key state.Key, since time.Time) bool {
	e, _ := entryFor(key)
	return e != nil && !e.wrapped && e.written.After(since)
}

// LiveWithoutUs reports whether the key belongs to a live pod that was added without the ledger.
func LiveWithoutUs(key state.Key) bool {
	e, _ := entryFor(key)
	if e == nil || e.wrapped {
		return false
	}
	id, _ := e.liveIn()
	return id != pin.ID{}
}

// Superseded reports whether the record's key has been added again without the ledger.
func Superseded(rec *state.Record) bool {
	e, _ := entryFor(rec.Key)
	return e != nil && e.supersedes(rec)
}

func (e *entry) supersedes(rec *state.Record) bool {
	if e.wrapped || !e.written.After(rec.Created) {
		return false
	}
	// The cached config also lacks us if libcni loaded our entry from a subdirectory.
	id, _ := e.liveIn()
	afterOurDel := !rec.RemovingSince.IsZero() && e.written.After(rec.RemovingSince)
	return !e.holds(rec) || afterOurDel || id != pin.ID{} && !isOwn(rec, id)
}

// CachedUser returns a live pod whose DEL will come from a cached config that
// names the ledger. Multus sends DEL that way; always is for a runtime that does too.
func CachedUser(always bool) (key state.Key, found bool) {
	entries, _ := otherEntries(state.Key{})
	for _, e := range entries {
		underMultus := slices.ContainsFunc(entries, func(outer *entry) bool { return outer != e && outer.runsNetworks && outer.ContainerID == e.ContainerID })
		if !e.wrapped || !always && !underMultus {
			continue
		}
		if id, _ := e.liveIn(); id != (pin.ID{}) {
			return e.Key, true
		}
	}
	return key, false
}
