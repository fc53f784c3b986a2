package plugin

import (
	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// rebooted lets a live pin outweigh a boot ID, which a container may fake.
func rebooted(rec *state.Record, pinned bool) bool {
	if pinned || rec.BootID == "" {
		return false
	}
	now := pin.BootID()
	return now != "" && now != rec.BootID
}

// judge gives the verdict on a record that we hold, or whose holder does not matter.
func (l *Ledger) judge(rec *state.Record, census *pin.Census) Verdict {
	return decide(l.gather(rec, census, false))
}

// Judge gives the verdict on a record without locking it, so it may be out of
// date at once. One census can serve many records.
func (l *Ledger) Judge(rec *state.Record, census *pin.Census) Verdict {
	e := l.gather(rec, census, false)
	e.busy = l.store.Busy(rec.Name())
	return decide(e)
}

// gather looks at the node. It skips the census where that cannot change the verdict.
func (l *Ledger) gather(rec *state.Record, census *pin.Census, unlisted bool) evidence {
	here, there := pin.CurrentView(), rec.Netns.View
	pinned := rec.Pinned()
	e := evidence{state: rec.State, rebooted: rebooted(rec, pinned), unlisted: unlisted}

	needsPin := rec.Netns.ID != pin.ID{} && rec.State != state.Stuck && len(rec.Owed()) > 0
	e.misplaced = !l.byRuntime && (here.Net != there.Net || needsPin && !pinned && here.Mount != there.Mount)
	// From where the pin cannot be seen, that boot's reaper can still vouch for it.
	if e.rebooted && !l.byRuntime && lock.Held(l.store.ReaperLockPath(there, rec.BootID)) {
		e.rebooted, e.misplaced = false, true
	}
	if e.rebooted || rec.State != state.Attached {
		return e
	}

	switch {
	case pin.Holds(rec.Alias, rec.Netns.ID):
		e.named = pin.Yes
	case rec.Netns.Path == "":
		// A record made up for a pin: any mount may be the runtime's.
		e.named = pin.MountedElsewhere(rec.Netns.ID, rec.Pin)
	default:
		e.named = rec.Netns.StillNamed(rec.Pin, pinned)
	}
	if e.named != pin.Yes || unlisted {
		if e.occupied = census.Occupied(rec.Netns.ID); e.occupied == pin.No && here.PID != there.PID {
			e.occupied = pin.Unknown
		}
	}
	return e
}
