package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A Tombstone tells a later DEL why its attachment has no record.
type Tombstone string

const (
	// NoTombstone means that the ledger does not remember the attachment.
	NoTombstone Tombstone = ""
	// Finished means that nothing is left to undo.
	Finished Tombstone = "finished"
	// Occupied means that ADD was refused because the ifname existed.
	Occupied Tombstone = "occupied"
)

// Tombstones are spread over 16 directories, so that bounding them costs a DEL
// one short listing: at most 4,096 in all.
const (
	shardLimit = 256
	shardKeep  = 192
)

func (s Store) shard(name Name) string {
	return filepath.Join(s.RunDir, "tombstones", string(name[:1]))
}

func (s Store) tombstonePath(name Name, kind Tombstone) string {
	return filepath.Join(s.shard(name), string(name)+"."+string(kind))
}

// Tombstone returns the attachment's tombstone.
func (s Store) Tombstone(name Name) Tombstone {
	for _, kind := range []Tombstone{Occupied, Finished} {
		if !s.TombstoneTime(name, kind).IsZero() {
			return kind
		}
	}
	return NoTombstone
}

// TombstoneTime returns when the tombstone of that kind was left, or the zero time.
func (s Store) TombstoneTime(name Name, kind Tombstone) time.Time {
	info, err := os.Lstat(s.tombstonePath(name, kind))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// WriteTombstone leaves a tombstone. Where both kinds exist, Occupied counts.
func (s Store) WriteTombstone(name Name, kind Tombstone) error {
	return s.writeTombstone(name, kind, nil)
}

// WriteTombstoneOf leaves a record's tombstone. That of a shimmed one lists its plugins,
// since the DELs of the chain's others are not its to answer.
func (s Store) WriteTombstoneOf(rec *Record, kind Tombstone) error {
	var plugins []byte
	for _, d := range rec.Chain.Delegates {
		if rec.Shimmed {
			plugins = append(plugins, d.Type+"/"...)
		}
	}
	return s.writeTombstone(rec.Name(), kind, plugins)
}

// TombstonePlugins returns the plugins that the attachment's Finished tombstone lists.
func (s Store) TombstonePlugins(name Name) []string {
	plugins, _ := os.ReadFile(s.tombstonePath(name, Finished))
	return strings.FieldsFunc(string(plugins), func(r rune) bool { return r == '/' })
}

func (s Store) writeTombstone(name Name, kind Tombstone, content []byte) error {
	path := s.tombstonePath(name, kind)
	err := os.WriteFile(path, content, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.shard(name), 0o700); err == nil {
			err = os.WriteFile(path, content, 0o600)
		}
	}
	keepNewest(s.shard(name), shardLimit, shardKeep)
	return err
}

// RemoveTombstone removes the attachment's tombstone of that kind, if it has one.
func (s Store) RemoveTombstone(name Name, kind Tombstone) {
	_ = syscall.Unlink(s.tombstonePath(name, kind))
}

// RemoveTombstones removes the Finished tombstones of a network.
func (s Store) RemoveTombstones(network string) {
	for _, digit := range "0123456789abcdef" {
		names, _ := namesIn(s.shard(Name(digit)), "", "."+string(Finished))
		for _, name := range names {
			if name.InNetwork(network) {
				s.RemoveTombstone(name, Finished)
			}
		}
	}
}
