package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// hurriedDel is what each delegate gets of a runtime's time once maxHold is over.
const hurriedDel = 5 * time.Second

// teardown undoes an attachment from its record. Rollback, DEL, GC, release and
// the reaper all end here. On success pin and record are gone; otherwise the
// record says what is still owed, and when to try again.
func (a *attachment) teardown(ctx context.Context, cause string) error {
	found := a.rec.State
	// Past maxHold a runtime must get its answer, however long a delegate hangs.
	hurried := a.byRuntime && !a.rec.RemovingSince.IsZero() && holdIsOver(a.rec)
	a.beginRemoval(cause)
	target := &target{attachment: a}
	defer target.close()

	err := a.endInterruptedCall(found)
	for _, position := range slices.Backward(a.rec.Owed()) {
		stop := err != nil && a.rec.Options.StopOnDelError && !holdIsOver(a.rec)
		if stop || a.rec.Call != nil || ctx.Err() != nil {
			err = cmp.Or(err, context.Cause(ctx))
			break
		}
		err = joinErrors(err, a.undo(ctx, position, target, hurried))
	}
	if err == nil {
		a.note()
		err = a.forget(state.Finished)
	}
	if err != nil {
		a.postpone(err)
	}
	return err
}

func (a *attachment) beginRemoval(cause string) {
	rec := a.rec
	if rebooted(rec, rec.Pinned()) {
		// Its PID may be from the earlier boot. Its token is harmless if so.
		if rec.Call != nil {
			rec.Call = &state.Call{Token: rec.Call.Token}
		}
		// Progress is not synced, so any delegate may have run.
		for i := range rec.Steps {
			if rec.State == state.Adding && rec.Steps[i].Stage == state.Pending {
				rec.Steps[i].Stage = state.Started
			}
		}
	}
	if rec.State != state.Stuck {
		rec.State = state.Removing
	}
	// A clock that was set back must not extend the hold.
	if now := time.Now().UTC(); rec.RemovingSince.IsZero() || rec.RemovingSince.After(now) {
		rec.RemovingSince = now
	}
	rec.Cause = cmp.Or(rec.Cause, state.ErrorText(errors.New(cause)))
	rec.Attempts++
	rec.NextRetry = time.Time{} // If we are killed, it is due at once.
}

// endInterruptedCall keeps a process of a killed operation from allocating after the cleanup.
func (a *attachment) endInterruptedCall(interrupted state.State) error {
	if a.rec.Call == nil {
		return nil
	}
	// An orphaned DEL does our work, and may only be waiting for its IPAM's lock.
	grace := delegate.Grace{Idle: time.Second, Total: 5 * time.Second}
	if interrupted == state.Adding {
		grace.Idle = 100 * time.Millisecond
	}
	if err := delegate.Trace(*a.rec.Call).End(grace); err != nil {
		return fmt.Errorf("an interrupted delegate call: %w", err)
	}
	a.rec.Call = nil
	return nil
}

// undo gets one delegate's DEL done, and notes how that went.
func (a *attachment) undo(ctx context.Context, position int, target *target, hurried bool) error {
	if hurried {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, hurriedDel, fmt.Errorf("no answer within %s, and maxHold is over", hurriedDel))
		defer cancel()
	}
	step := &a.rec.Steps[position]
	began := time.Now()
	err := a.deleteWithFallback(ctx, position, target)
	step.DelTook = time.Since(began)
	if err != nil {
		step.DelFailures++
		step.Error = state.ErrorText(err)
		a.store.Count(state.Counters{FailedDELs: 1})
		return fmt.Errorf("%s failed DEL: %w", describe(position, a.rec.Chain.Delegates[position]), err)
	}
	step.Stage = state.Deleted
	return nil
}

// deleteWithFallback sends a delegate's DEL. Some plugins fail for good once
// their link is gone, so then they get a second call, with no namespace to look in.
func (a *attachment) deleteWithFallback(ctx context.Context, position int, target *target) error {
	netns, err := target.netnsFor(ctx, a.rec.Chain.Delegates[position])
	if err != nil {
		return err
	}
	if netns == "" {
		return a.deleteWithoutNetns(ctx, position)
	}
	err = a.sendDel(ctx, call{position: position, netns: netns})
	if err == nil || a.rec.Call != nil || errors.Is(err, delegate.ErrNotStarted) || target.hasLink() {
		return err
	}
	fallback := a.deleteWithoutNetns(ctx, position)
	if fallback == nil || fallback.Error() == err.Error() {
		return fallback
	}
	return fmt.Errorf("%w; with no namespace: %w", err, fallback)
}

// deleteWithoutNetns also calls the delegate's IPAM plugin, which some
// delegates skip when they have no namespace, and still report success.
func (a *attachment) deleteWithoutNetns(ctx context.Context, position int) error {
	err := a.sendDel(ctx, call{position: position})
	// One that fails both ADD and DEL would drain its pool, attempt by attempt.
	neverWorked := a.rec.Steps[position].AddFailed && !a.rec.Options.StopOnDelError && a.rec.Call == nil
	if ipam := ipamOf(a.rec.Chain.Delegates[position]); ipam != "" && (err == nil || neverWorked) {
		if ipamErr := a.sendDel(ctx, call{position: position, plugin: ipam}); ipamErr != nil {
			return joinErrors(err, fmt.Errorf("its IPAM plugin %s: %w", ipam, ipamErr))
		}
	}
	return err
}

// sendDel is the only place where a plugin gets a DEL.
func (a *attachment) sendDel(ctx context.Context, c call) error {
	// A result that does not convert is no reason to keep the address.
	previous, _ := inVersionOf(&a.rec.Chain, a.rec.Chain.Delegates[c.position], a.rec.Result)
	c.verb, c.extra = "DEL", state.Object{"prevResult": previous}
	_, err := a.invoke(ctx, c)
	return err
}

// forget removes pin and record. The pin goes first, as only a record leads to
// it; the tombstone comes before the record goes, so that a DEL finds one of them.
func (a *attachment) forget(tombstone state.Tombstone) error {
	if err := pin.Remove(a.rec.Pin); err != nil {
		return err
	}
	// With no delegates known, a later DEL may know better.
	if tombstone != state.NoTombstone && len(a.rec.Steps) > 0 {
		_ = a.store.Bury(a.name, tombstone)
	}
	a.store.Unbury(a.name, state.Occupied)
	if a.file != nil {
		if err := a.file.Remove(); err != nil {
			return err
		}
	}
	a.closeRecord()
	return nil
}

// abandon forgets an attachment that still owes a DEL, and logs what may have leaked.
func (a *attachment) abandon(reason string) error {
	rec := a.rec
	if err := a.forget(state.Finished); err != nil {
		return err
	}
	var owed []string
	for _, position := range rec.Owed() {
		owed = append(owed, describe(position, rec.Chain.Delegates[position]))
	}
	a.warn(rec.Key, fmt.Sprintf("dropped the %s record of %s because %s; DEL never succeeded for %v", rec.State, rec.Key, reason, owed))
	return nil
}
