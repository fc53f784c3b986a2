package teardown

import (
	"slices"
	"time"

	"cni-ledger/state"
)

// A Rank is an attachment's place in the order in which those of one namespace go.
type Rank struct {
	Added time.Time
	// Around is set for Multus's own attachment, which is cached after its networks'.
	Around bool
}

// RankOf returns a record's rank. One around Multus is made before its networks', so its age is enough.
func RankOf(rec *state.Record) Rank { return Rank{Added: rec.Created} }

// Compare is the only order: newest first, so that a bond goes before its VFs, and Multus's own last.
func (r Rank) Compare(other Rank) int {
	switch {
	case r.Around == other.Around:
		return other.Added.Compare(r.Added)
	case r.Around:
		return 1
	}
	return -1
}

// Sort puts records into that order.
func Sort(records []*state.Record) {
	slices.SortStableFunc(records, func(a, b *state.Record) int { return RankOf(a).Compare(RankOf(b)) })
}
