package state

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// A record's state changes only here:
//
//	adding ──Commit──▶ attached
//	   └──BeginRemoval──┴──▶ removing ──Postpone, after maxHold──▶ stuck
//
// Through shims, a record is attached between two calls: Extend leads back to
// adding, and Pause back from removing. A teardown that waits for a live pod is never stuck.

const (
	firstRetry   = 2 * time.Second
	slowestRetry = time.Minute
	// slowestOfStuck is also the furthest that NextRetry can lie ahead.
	slowestOfStuck = 10 * time.Minute
	// slowestRecheck is for a teardown in which nothing failed, but a step waits.
	slowestRecheck = 10 * time.Second
)

// BeginAdd notes that a delegate's ADD is about to start, so it is owed a DEL.
func (r *Record) BeginAdd(position int, gotAddress bool) {
	r.Steps[position].Stage, r.Steps[position].GotAddress = Started, gotAddress
}

// EndAdd notes how a delegate's ADD went. ran is false if its process never existed.
func (r *Record) EndAdd(position int, result json.RawMessage, took time.Duration, ran bool, failure error) {
	step := &r.Steps[position]
	step.AddTook, step.AddFailed, step.Error = took, failure != nil, ErrorText(failure)
	if failure == nil {
		step.Stage, r.Result = Added, result
	} else if !ran {
		step.Stage = Pending
	}
}

// RepeatAdd forgets the ADD of the delegate that made the link, which has had its DEL. previous is its prevResult.
func (r *Record) RepeatAdd(previous json.RawMessage) {
	r.Steps[r.Owner], r.Result = Step{Stage: Pending}, previous
	r.Link, r.LinkChecked, r.LinkLeft = 0, false, false
}

// AwaitsDel reports whether the ADD has succeeded, and neither a DEL nor a teardown has followed.
func (r *Record) AwaitsDel() bool { return r.State == Attached && r.IdleSince.IsZero() }

// NoteLink records the index that the ifname has after a delegate's ADD, or 0.
func (r *Record) NoteLink(position, index int) {
	if r.Link == 0 && index != 0 {
		r.Owner = position
	}
	r.Link, r.OwnerSeen = index, true
}

// LoseLink records that the attachment's link has left its namespace. One that
// has the ifname from now on is someone else's, even with the same index.
func (r *Record) LoseLink() { r.Link, r.LinkChecked, r.LinkLeft = 0, true, true }

// Commit marks the ADD as complete.
func (r *Record) Commit() { r.State = Attached }

// Extend adds the next delegate of a shimmed chain. In a repeated pass the pod
// may be live, so the record stays attached whatever becomes of the call.
func (r *Record) Extend(d Delegate) {
	r.Chain.Delegates, r.Steps = append(r.Chain.Delegates, d), append(r.Steps, Step{Stage: Pending})
	if !r.Repeated {
		r.State = Adding
	}
}

// Pause leaves the DELs that are still owed to the shims' caller. found is the
// state in which this attempt found the record.
func (r *Record) Pause(found State, now time.Time) {
	r.IdleSince = now.UTC()
	if found == Attached {
		r.State, r.RemovingSince, r.Cause, r.Attempts = Attached, time.Time{}, "", 0
	} else {
		r.NextRetry = now.Add(firstRetry).UTC()
	}
}

// PartlyDeleted reports whether any delegate has had its DEL.
func (r *Record) PartlyDeleted() bool {
	return slices.ContainsFunc(r.Steps, func(step Step) bool { return step.Stage == Deleted })
}

// BeginRemoval starts an attempt at the teardown.
func (r *Record) BeginRemoval(cause string, now time.Time, rebooted bool) {
	if rebooted && r.Call != nil {
		r.Call = &Call{Token: r.Call.Token} // Its PID may be from the earlier boot.
	}
	for i := range r.Steps {
		// Progress is not synced, so before a reboot any delegate may have run.
		if step := &r.Steps[i]; r.State == Adding && (step.Stage == Started && !step.AddFailed || step.Stage == Pending && rebooted) {
			step.Stage, step.AddInterrupted = Started, true
		}
	}
	r.NeverUp = r.NeverUp || r.State == Adding && !rebooted
	if r.State != Stuck {
		r.State = Removing
	}
	// A clock that was set back must not extend the hold.
	if r.RemovingSince.IsZero() || r.RemovingSince.After(now) {
		r.RemovingSince = now.UTC()
	}
	r.Cause = cmp.Or(r.Cause, clip(cause))
	r.Attempts++
	r.ResidueWaits = ""
	r.NextRetry = time.Time{} // If this attempt is killed, the next is due at once.
}

// EndDel notes how a delegate's DEL went.
func (r *Record) EndDel(position int, took time.Duration, failure error) {
	step := &r.Steps[position]
	step.DelTook, step.Waiting, step.InDoubt = took, "", false
	if failure == nil {
		step.Stage = Deleted
		return
	}
	step.DelFailures++
	step.Error = ErrorText(failure)
}

// HoldBack notes why a delegate's late DEL was not sent.
func (r *Record) HoldBack(position int, reason error) { r.Steps[position].Waiting = ErrorText(reason) }

// WriteOff ends a delegate's claim to a DEL that it never got through.
func (r *Record) WriteOff(position int) { r.Steps[position].Stage = Deleted }

// OnlyWaits reports whether all that is left to do is being held back.
func (r *Record) OnlyWaits() bool {
	if len(r.Owed()) == 0 {
		return r.ResidueWaits != ""
	}
	return !slices.ContainsFunc(r.Steps, func(step Step) bool { return step.Owed() && step.Waiting == "" })
}

// WaitsForPod reports whether that is for a live pod, which is no failure.
func (r *Record) WaitsForPod() bool {
	return r.OnlyWaits() && !slices.ContainsFunc(r.Steps, func(step Step) bool { return step.Owed() && step.InDoubt })
}

// CameUp reports whether the attachment may ever have served a pod.
func (r *Record) CameUp() bool {
	return !r.NeverUp && !slices.ContainsFunc(r.Steps, func(step Step) bool { return step.AddFailed })
}

// Postpone schedules the next attempt after an unfinished one. Once maxHold is
// over the hold ends, and the record becomes Stuck unless it waits for a live pod.
func (r *Record) Postpone(failure error, now time.Time) {
	r.LastError = ErrorText(failure)
	delay := min(firstRetry<<min(r.Attempts-1, 10), slowestOfStuck)
	switch {
	case !r.HoldIsOver(now):
		delay = min(delay, slowestRetry, r.HoldEnds().Sub(now))
	case r.WaitsForPod():
		r.State, r.Unpinned = Removing, true
	default:
		r.State, r.Unpinned = Stuck, true
	}
	if r.OnlyWaits() && r.Unpinned {
		delay = min(delay, slowestRetry)
	} else if r.OnlyWaits() {
		delay = min(delay, slowestRecheck)
	}
	r.NextRetry = now.Add(delay).UTC()
}

// RetryDue returns NextRetry, or the zero time if the clock has been set back since.
func (r *Record) RetryDue(now time.Time) time.Time {
	if r.NextRetry.After(now.Add(slowestOfStuck)) {
		return time.Time{}
	}
	return r.NextRetry
}

// HoldEnds returns when a failing teardown gives up its pin.
func (r *Record) HoldEnds() time.Time { return r.RemovingSince.Add(r.Options.MaxHold) }

// HoldHasEnded reports whether the teardown has given up its pin.
func (r *Record) HoldHasEnded() bool { return r.State == Stuck || r.Unpinned }

// HoldIsOver reports whether a teardown has been unfinished for maxHold.
func (r *Record) HoldIsOver(now time.Time) bool {
	return r.HoldHasEnded() || !r.RemovingSince.IsZero() && !now.Before(r.HoldEnds())
}

// KeepsAddress reports whether a delegate's GC must not free the attachment's address.
func (r *Record) KeepsAddress() bool {
	stopped := r.Options.StopOnDelError || r.Options.AutoOnDelError && slices.Contains(r.Owed(), r.Owner)
	return r.State == Adding || r.State == Attached || r.State == Removing && stopped && !r.Unpinned
}
