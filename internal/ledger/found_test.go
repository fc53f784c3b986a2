package ledger

import (
	"testing"

	"cni-ledger/state"
)

func TestWhatAddAndDelDoAboutEachFinding(t *testing.T) {
	for name, c := range map[string]struct {
		finding
		add           addAction
		del, stripped delAction
	}{
		"nothing":             {finding{kind: nothing}, addAnew, delUnrecorded, delUnrecorded},
		"finished":            {finding{kind: tombstone, tombstone: state.Finished}, addAnew, delNothing, delNothing},
		"occupied":            {finding{kind: tombstone, tombstone: state.Occupied}, addAnew, delWithoutNetns, delWithoutNetns},
		"occupied, answered":  {finding{kind: tombstone, tombstone: state.Occupied, answered: true}, addAnew, delNothing, delNothing},
		"stored":              {finding{kind: stored}, addAfterRecord, delFromRecord, delFromRecord},
		"salvaged":            {finding{kind: salvaged}, addAfterRecord, delFromRecord, delFromRecord},
		"pin only":            {finding{kind: pinOnly, pinned: true}, addAfterPin, delWithPin, delWithPin},
		"pin and tombstone":   {finding{kind: pinOnly, pinned: true, tombstone: state.Finished}, addAfterPin, delWithPin, delWithPin},
		"damaged":             {finding{kind: damaged}, addAfterLoss, delUnrecorded, delUnrecorded},
		"unreadable":          {finding{kind: unreadable}, addRefuse, delUnrecorded, delNothing},
		"unreadable, pinned":  {finding{kind: unreadable, pinned: true}, addRefuse, delWithPin, delNothing},
		"unreadable, deleted": {finding{kind: unreadable, tombstone: state.Finished}, addRefuse, delNothing, delNothing},
	} {
		if add, del, stripped := onAdd(c.finding), onDel(c.finding, true), onDel(c.finding, false); add != c.add || del != c.del || stripped != c.stripped {
			t.Errorf("%s: got %d, %d, %d; want %d, %d, %d", name, add, del, stripped, c.add, c.del, c.stripped)
		}
	}
}
