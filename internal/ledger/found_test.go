package ledger

import (
	"testing"

	"cni-ledger/internal/attachment"
	"cni-ledger/state"
)

func TestWhatAddAndDelDoAboutEachFinding(t *testing.T) {
	for name, c := range map[string]struct {
		found         attachment.Finding
		add           addAction
		del, stripped delAction
	}{
		"nothing":             {attachment.Finding{Kind: attachment.Nothing}, addAnew, delUnrecorded, delUnrecorded},
		"finished":            {attachment.Finding{Kind: attachment.Tombstone, Tombstone: state.Finished}, addAnew, delNothing, delNothing},
		"occupied":            {attachment.Finding{Kind: attachment.Tombstone, Tombstone: state.Occupied}, addAnew, delWithoutNetns, delWithoutNetns},
		"occupied, answered":  {attachment.Finding{Kind: attachment.Tombstone, Tombstone: state.Occupied, Answered: true}, addAnew, delNothing, delNothing},
		"stored":              {attachment.Finding{Kind: attachment.Stored}, addAfterRecord, delFromRecord, delFromRecord},
		"salvaged":            {attachment.Finding{Kind: attachment.Salvaged}, addAfterRecord, delFromRecord, delFromRecord},
		"pin only":            {attachment.Finding{Kind: attachment.PinOnly, Pinned: true}, addAfterPin, delWithPin, delWithPin},
		"pin and tombstone":   {attachment.Finding{Kind: attachment.PinOnly, Pinned: true, Tombstone: state.Finished}, addAfterPin, delWithPin, delWithPin},
		"damaged":             {attachment.Finding{Kind: attachment.Damaged}, addAfterLoss, delUnrecorded, delUnrecorded},
		"unreadable":          {attachment.Finding{Kind: attachment.Unreadable}, addRefuse, delUnrecorded, delNothing},
		"unreadable, pinned":  {attachment.Finding{Kind: attachment.Unreadable, Pinned: true}, addRefuse, delWithPin, delNothing},
		"unreadable, deleted": {attachment.Finding{Kind: attachment.Unreadable, Tombstone: state.Finished}, addRefuse, delNothing, delNothing},
	} {
		if add, del, stripped := onAdd(c.found), onDel(c.found, true), onDel(c.found, false); add != c.add || del != c.del || stripped != c.stripped {
			t.Errorf("%s: got %d, %d, %d; want %d, %d, %d", name, add, del, stripped, c.add, c.del, c.stripped)
		}
	}
}
