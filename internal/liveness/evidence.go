package liveness

import (
	"cmp"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// An Observer gathers evidence on the node. It is not safe for concurrent use.
type Observer struct {
	Store state.Store
	// Census is read once for many verdicts.
	Census *pin.Census
	// ForRuntime is set in a runtime's call, which is in the right place by definition.
	ForRuntime bool
}

// Rebooted reports whether the record is from an earlier boot. A live pin
// outweighs the boot ID, which a container may fake.
func Rebooted(rec *state.Record) bool {
	if rec.BootID == "" || rec.Pinned() {
		return false
	}
	now := pin.BootID()
	return now != "" && now != rec.BootID
}

// Busy is the verdict on an attachment whose lock someone else holds.
func Busy() Verdict { return decide(evidence{busy: true}) }

// Unreadable is the verdict on an attachment whose record cannot be used.
func Unreadable(cause error) Verdict { return decide(evidence{unreadable: cause}) }

// Judge gives the verdict on a record that the caller has locked.
func (o Observer) Judge(rec *state.Record) Verdict { return decide(o.gather(rec, false)) }

// Examine is Judge, and also gives the namespace's condition. unlisted is set
// if the runtime's GC does not list the attachment as valid.
func (o Observer) Examine(rec *state.Record, unlisted bool) (Verdict, Netns) {
	e := o.gather(rec, unlisted)
	return decide(e), e.netns()
}

// Netns gives the condition of the record's namespace.
func (o Observer) Netns(rec *state.Record) Netns { return o.gather(rec, false).netns() }

// Vacant reports whether it is certain that no process is in the record's namespace.
func (o Observer) Vacant(rec *state.Record) bool {
	e := o.gather(rec, true)
	return e.rebooted || e.none || e.occupied == pin.No
}

// SeesCall reports whether the processes of the record's unfinished call, if any, can be seen from here.
func SeesCall(rec *state.Record) bool {
	return rec.Call == nil || pin.SeesProcessesOf(cmp.Or(rec.CallInfo.PIDNamespace, rec.Netns.View.PID)) || Rebooted(rec)
}

// JudgeUnlocked is Judge without the lock, so its verdict may be out of date at once.
func (o Observer) JudgeUnlocked(rec *state.Record) Verdict {
	e := o.gather(rec, false)
	e.busy = o.Store.Busy(rec.Name())
	return decide(e)
}

// JudgePin gives the verdict on a pin that has no record.
func (o Observer) JudgePin(path string) Verdict {
	e := evidence{state: state.Attached, named: pin.No, occupied: pin.No}
	e.misplaced = pin.Hidden(path) == pin.Yes
	if id := pin.Identify(path); id != (pin.ID{}) {
		e.named, e.occupied = pin.MountedElsewhere(id, path), o.Census.Occupied(id)
	}
	return decide(e)
}

// gather skips the census where that cannot change the verdict.
func (o Observer) gather(rec *state.Record, unlisted bool) evidence {
	here, there := pin.CurrentView(), rec.Netns.View
	pinned := rec.Pinned()
	e := evidence{state: rec.State, rebooted: !pinned && Rebooted(rec), pinned: pinned, none: rec.Netns.ID == pin.ID{}, unlisted: unlisted}
	switch {
	case o.ForRuntime:
	case e.rebooted:
		// A running reaper of the record's boot shows that our own boot ID is a container's.
		e.misplaced = o.Store.ReaperRunsIn(there, rec.BootID)
		e.rebooted = !e.misplaced
	default:
		// A late DEL from here would miss the host's rules, or the pods that its guard looks for.
		blind := rec.State != state.Attached && !pin.SeesProcessesOf(there.PID) || !SeesCall(rec)
		e.misplaced = here.Net != there.Net || blind || !pinned && pinMayBeHidden(rec)
	}
	if e.rebooted || e.none && rec.State != state.Attached {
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
		if e.occupied = o.Census.Occupied(rec.Netns.ID); e.occupied == pin.No && here.PID != there.PID {
			e.occupied = pin.Unknown
		}
	}
	return e
}

func pinMayBeHidden(rec *state.Record) bool {
	if hidden := pin.Hidden(rec.Pin); hidden != pin.Unknown {
		return hidden == pin.Yes
	}
	needsPin := rec.Netns.ID != pin.ID{} && rec.State != state.Stuck && len(rec.Owed()) > 0
	return needsPin && pin.CurrentView().Mount != rec.Netns.View.Mount
}
