package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

const (
	// maxKept bounds the records that are stuck, or unfinished and never came up.
	maxKept = 256
	// hurriedDel is the least that a delegate's DEL gets when maxHold cuts it short.
	hurriedDel = 5 * time.Second
)

// hurries reports whether each DEL of the coming attempt ends with maxHold, or
// soon after. The reaper must let go of the pin by then, and from then on a
// runtime must get its answer.
func (c Caller) hurries(rec *state.Record) bool {
	return c == Reaper && rec.State != state.Stuck || c == Runtime && rec.HoldIsOver(time.Now())
}

// postpone schedules the next attempt. Once maxHold is over, it removes the pin.
func (a *attachment) postpone(failure error, now time.Time) {
	rec := a.rec
	wasStuck := rec.State == state.Stuck
	rec.Postpone(failure, now)
	if rec.State == state.Stuck && rec.Call == nil {
		a.ledger.sendDevicesHomeOrWarn(a.rec)
		a.trySave()
		_ = a.unpin() // The next attempt tries again.
	} else {
		a.trySave()
	}
	a.publish()
	becameStuck := rec.State == state.Stuck && !wasStuck
	if becameStuck {
		a.ledger.warn(rec.Key, "%s is stuck after %s: %s", rec.Key, rec.Options.MaxHold, rec.LastError)
	}
	if becameStuck || !rec.CameUp() && rec.Attempts == 1 {
		a.ledger.boundKept(rec.CameUp())
	}
}

func isKept(rec *state.Record) bool {
	return rec.State == state.Stuck || rec.State == state.Removing && !rec.CameUp()
}

// boundKept drops the oldest records past the limit, those that never came up
// first. Only a newcomer that came up can push out another that did.
func (l *Ledger) boundKept(newcomerCameUp bool) {
	if names, _ := l.store.Names(); len(names) <= maxKept {
		return
	}
	kept, _, _ := l.store.ReadAll()
	kept = slices.DeleteFunc(kept, func(rec *state.Record) bool { return !isKept(rec) })
	excess := len(kept) - maxKept
	slices.SortFunc(kept, func(x, y *state.Record) int { return x.RemovingSince.Compare(y.RemovingSince) })
	for _, cameUp := range []bool{false, true} {
		for _, rec := range kept {
			if excess <= 0 || cameUp && !newcomerCameUp {
				return
			}
			if rec.CameUp() == cameUp && l.dropKept(rec.Name()) {
				excess--
			}
		}
	}
}

func (l *Ledger) dropKept(name state.Name) bool {
	a, err := l.take(context.Background(), name, 0)
	if err != nil {
		return false
	}
	defer a.unlock()
	return !a.found.hasRecord() || isKept(a.rec) && a.drop(fmt.Sprintf("more than %d are stuck or never came up", maxKept)) == nil
}

// drop removes an attachment that still owes a DEL, and logs what may have leaked.
func (a *attachment) drop(reason string) error {
	rec := a.rec
	a.ledger.sendDevicesHomeOrWarn(a.rec)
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

// disown removes an attachment whose DEL is no longer ours to send. It leaves no
// tombstone, which would swallow the DEL of whoever has the key now.
func (a *attachment) disown(reason string) error {
	if len(a.rec.HostDevices) > 0 && a.ledger.observer().Netns(a.rec) == liveness.OnlyPinned {
		a.ledger.sendDevicesHomeOrWarn(a.rec)
	}
	event := state.Event{Time: time.Now(), Op: "disown", Key: a.rec.Key, Note: reason}
	err := a.remove(state.NoTombstone)
	a.ledger.store.Log(event.Finish(err))
	return err
}
