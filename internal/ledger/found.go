package ledger

import (
	"cni-ledger/internal/attachment"
	"cni-ledger/state"
)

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
func onAdd(f attachment.Finding) addAction {
	switch f.Kind {
	case attachment.Stored, attachment.Salvaged:
		return addAfterRecord
	case attachment.PinOnly:
		return addAfterPin
	case attachment.Damaged:
		return addAfterLoss
	case attachment.Unreadable:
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
func onDel(f attachment.Finding, hasChain bool) delAction {
	switch {
	case f.HasRecord():
		return delFromRecord
	case f.Kind == attachment.Unreadable && !hasChain:
		return delNothing // The pin stays, for whoever can read the record.
	case f.Pinned:
		return delWithPin
	case f.Tombstone == state.Finished, f.Tombstone == state.Occupied && f.Answered:
		return delNothing
	case f.Tombstone == state.Occupied:
		return delWithoutNetns
	}
	return delUnrecorded
}
