package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

const maxStuck = 256

// postpone schedules the next attempt. Once maxHold is over, it removes the pin.
func (a *attachment) postpone(failure error) {
	rec := a.rec
	wasStuck := rec.State == state.Stuck
	rec.Postpone(failure, time.Now())
	a.trySave()
	if rec.State == state.Stuck && rec.Call == nil {
		_ = a.unpin() // The next attempt tries again.
	}
	if rec.State == state.Stuck && !wasStuck {
		a.ledger.warn(rec.Key, "%s is stuck after %s: %s", rec.Key, rec.Options.MaxHold, rec.LastError)
		a.ledger.boundStuck()
	}
}

// boundStuck drops the oldest stuck records past the limit.
func (l *Ledger) boundStuck() {
	stuck, _, _ := l.store.ReadAll()
	stuck = slices.DeleteFunc(stuck, func(rec *state.Record) bool { return rec.State != state.Stuck })
	slices.SortFunc(stuck, func(x, y *state.Record) int { return x.RemovingSince.Compare(y.RemovingSince) })
	for _, rec := range stuck[:max(0, len(stuck)-maxStuck)] {
		if old, err := l.take(context.Background(), rec.Name(), 0); err == nil {
			if old.found.hasRecord() && old.rec.State == state.Stuck {
				_ = old.drop(fmt.Sprintf("more than %d are stuck", maxStuck))
			}
			old.unlock()
		}
	}
}

// drop removes an attachment that still owes a DEL, and logs what may have leaked.
func (a *attachment) drop(reason string) error {
	rec := a.rec
	if err := a.remove(state.Finished); err != nil {
		return err
	}
	var owed []string
	for _, position := range rec.Owed() {
		owed = append(owed, netconf.Describe(position, rec.Chain.Delegates[position]))
	}
	a.ledger.warn(rec.Key, "dropped the %s record of %s because %s; DEL never succeeded for %v", rec.State, rec.Key, reason, owed)
	return nil
}
