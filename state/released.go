package state

import "os"

// Bury is the earlier name of WriteTombstone.
func (s Store) Bury(name Name, kind Tombstone) error { return s.WriteTombstone(name, kind) }

// Unbury is the earlier name of RemoveTombstone.
func (s Store) Unbury(name Name, kind Tombstone) { s.RemoveTombstone(name, kind) }

// UnburyNetwork is the earlier name of RemoveTombstones.
func (s Store) UnburyNetwork(network string) { s.RemoveTombstones(network) }

// ReadIf is Read, but returns nil if the file's bytes do not satisfy wanted.
//
// Deprecated: the bytes depend on the format. Use Read.
func (s Store) ReadIf(name Name, wanted func(file []byte) bool) (*Record, error) {
	if file, err := os.ReadFile(s.RecordPath(name)); err == nil && wanted != nil && !wanted(file) {
		return nil, nil
	}
	return s.Read(name)
}
