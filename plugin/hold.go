package plugin

import (
	"fmt"
	"slices"
	"time"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

const (
	firstRetry     = 2 * time.Second
	slowestRetry   = time.Minute
	slowestOfStuck = 10 * time.Minute
	maxStuck       = 256
)

func holdIsOver(rec *state.Record) bool {
	return rec.State == state.Stuck || !time.Now().Before(rec.HoldEnds())
}

// postpone schedules the next attempt, and ends the hold when maxHold has run out.
func (a *attachment) postpone(failure error) {
	rec := a.rec
	rec.LastError = state.ErrorText(failure)
	now := time.Now().UTC()
	delay := firstRetry << min(rec.Attempts-1, 10)
	if !holdIsOver(rec) {
		rec.NextRetry = now.Add(min(delay, slowestRetry, time.Until(rec.HoldEnds())))
		a.note()
		return
	}
	wasStuck := rec.State == state.Stuck
	rec.State, rec.NextRetry = state.Stuck, now.Add(min(delay, slowestOfStuck))
	a.note()
	if rec.Call == nil {
		_ = pin.Remove(rec.Pin) // The next attempt tries again.
	}
	if !wasStuck {
		a.warn(rec.Key, fmt.Sprintf("%s is stuck after %s: %s", rec.Key, rec.Options.MaxHold, rec.LastError))
		a.boundStuck()
	}
}

// boundStuck drops the oldest stuck records past the limit.
func (a *attachment) boundStuck() {
	stuck := a.others(a.name, []byte(`"state":"stuck"`), func(other *state.Record) bool { return other.State == state.Stuck })
	slices.SortFunc(stuck, func(x, y *state.Record) int { return x.RemovingSince.Compare(y.RemovingSince) })
	for _, rec := range stuck[:max(0, len(stuck)+1-maxStuck)] {
		if old, err := a.take(noWait, rec.Name()); err == nil {
			if old.rec != nil && old.rec.State == state.Stuck {
				_ = old.abandon(fmt.Sprintf("more than %d are stuck", maxStuck))
			}
			old.release()
		}
	}
}
