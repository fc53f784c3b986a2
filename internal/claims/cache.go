package claims

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cni-ledger/internal/device"
	"cni-ledger/internal/liveness"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// entryFor returns the key's entry, or nil.
func entryFor(key state.Key) (*Entry, error) {
	for _, dir := range CacheDirs {
		// Two keys can share a file name.
		if e, err := ReadEntry(filepath.Join(dir, entryName(key))); err != nil || e != nil && e.Key == key {
			return e, err
		}
	}
	return nil, nil
}

// Entries returns every entry that can be read.
func Entries() ([]*Entry, error) { return otherEntries(state.Key{}) }

// otherEntries returns the entries of other keys. A damaged one casts doubt only on its own.
func otherEntries(key state.Key) (entries []*Entry, err error) {
	for _, dir := range CacheDirs {
		files, listErr := os.ReadDir(dir)
		if !absent(listErr) {
			err = errors.Join(err, listErr)
		}
		for _, file := range files {
			if e, _ := ReadEntry(filepath.Join(dir, file.Name())); e != nil && e.Key != key {
				entries = append(entries, e)
			}
		}
	}
	return entries, err
}

// LiveIn returns the namespace in which the entry's pod lives, or the zero ID.
// Paths get reused, so its link must be there, with the cached MAC or address.
func (e *Entry) LiveIn() (pin.ID, error) {
	if e.Netns == "" {
		return pin.ID{}, nil
	}
	// The second path is for a reaper whose mount namespace misses later pods.
	id, links, err := readNamespace(e.Netns, "/proc/1/root"+e.Netns)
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

// SurelyLiveIn is LiveIn for acting on the pod. An earlier pod may have had the
// same path and static address, so a cached MAC must be there.
func (e *Entry) SurelyLiveIn() (pin.ID, error) {
	if e.Written.Before(liveness.BootTime()) {
		return pin.ID{}, nil
	}
	strict := *e
	if strict.result.mac != "" {
		strict.result.addresses = nil
	}
	return strict.LiveIn()
}

// Forget deletes the entry from which a record was adopted, as libcni does after a DEL.
func Forget(rec *state.Record) {
	if e, _ := entryFor(rec.Key); e != nil && e.Written.Equal(rec.Created) {
		_ = os.Remove(e.Path)
	}
}

// holds reports whether the entry has the record's result, to which later plugins may have added.
func (e *Entry) holds(rec *state.Record) bool {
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
	return e != nil && !e.Wrapped && e.Written.After(since)
}

// LiveWithoutUs reports whether the key belongs to a live pod that was added without the ledger.
func LiveWithoutUs(key state.Key) bool {
	e, _ := entryFor(key)
	if e == nil || e.Wrapped {
		return false
	}
	id, _ := e.LiveIn()
	return id != pin.ID{}
}

// Superseded reports whether the record's key has been added again without the ledger.
func Superseded(rec *state.Record) bool {
	e, _ := entryFor(rec.Key)
	return e != nil && e.supersedes(rec)
}

func (e *Entry) supersedes(rec *state.Record) bool {
	if e.Wrapped || !e.Written.After(rec.Created) {
		return false
	}
	// The cached config also lacks us if libcni loaded our entry from a subdirectory.
	id, _ := e.LiveIn()
	afterOurDel := !rec.RemovingSince.IsZero() && e.Written.After(rec.RemovingSince)
	return !e.holds(rec) || afterOurDel || id != pin.ID{} && !isOwn(rec, id)
}

// CachedUser returns a live pod whose DEL will come from a cached config that
// names the ledger. Multus sends DEL that way; always is for a runtime that does too.
func CachedUser(always bool) (key state.Key, found bool) {
	entries, _ := Entries()
	for _, e := range entries {
		underMultus := slices.ContainsFunc(entries, func(outer *Entry) bool { return outer != e && outer.RunsNetworks && outer.ContainerID == e.ContainerID })
		if !e.Wrapped || !always && !underMultus {
			continue
		}
		if id, _ := e.LiveIn(); id != (pin.ID{}) {
			return e.Key, true
		}
	}
	return key, false
}
