package ledger

import "cni-ledger/state"

// A kind is what taking an attachment's lock found.
type kind int

const (
	nothing    kind = iota
	tombstone       // no record, but a note of why
	stored          // a whole record
	salvaged        // a damaged record whose intent can be used
	pinOnly         // a pin whose record is missing or has been set aside
	damaged         // no pin, and a record that has been set aside
	unreadable      // a record that is still in place: of a newer format, or not to be opened
)

// A finding is a kind, and what came with it.
type finding struct {
	kind kind
	// pinned and tombstone are looked up only if there is no record to use.
	pinned    bool
	tombstone state.Tombstone
	// answered is set if an Occupied tombstone has had its DEL.
	answered bool
	// readErr says why a record is damaged or unreadable.
	readErr error
}

func (f finding) hasRecord() bool { return f.kind == stored || f.kind == salvaged }

type addAction int

const (
	addAnew addAction = iota
	addAfterRecord
	addAfterPin
	// addAfterLoss frees what a lost record may have owed, unless its pod lives.
	addAfterLoss
	addRefuse
)

// onAdd says what ADD does about what it found under its key.
func onAdd(f finding) addAction {
	switch f.kind {
	case stored, salvaged:
		return addAfterRecord
	case pinOnly:
		return addAfterPin
	case damaged:
		return addAfterLoss
	case unreadable:
		return addRefuse
	default:
		return addAnew
	}
}

type delAction int

const (
	delNothing delAction = iota
	delFromRecord
	// The rest work from the DEL's own config.
	delWithPin
	delWithoutNetns
	delUnrecorded
)

// onDel says what DEL does about what it found. hasChain is false if the DEL's
// config has no delegates.
func onDel(f finding, hasChain bool) delAction {
	switch {
	case f.hasRecord():
		return delFromRecord
	case f.kind == unreadable && !hasChain:
		return delNothing // The pin stays, for whoever can read the record.
	case f.pinned:
		return delWithPin
	case f.tombstone == state.Finished, f.tombstone == state.Occupied && f.answered:
		return delNothing
	case f.tombstone == state.Occupied:
		return delWithoutNetns
	}
	return delUnrecorded
}
