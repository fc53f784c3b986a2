package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// An occasion is what led to a teardown.
type occasion int

const (
	rollback occasion = iota
	runtimeDel
	// On the other occasions the plain chain would send no DEL, so every DEL is late.

	// unasked is a sweep, or an ADD that clears away a predecessor under another key.
	unasked
	// replacement is an ADD under the same key.
	replacement
	release
)

// A reason is why an attachment is being torn down.
type reason struct {
	occasion occasion
	cause    string
	// callerChain is the config of the runtime's DEL.
	callerChain *state.Chain
	// floor is the position of the delegate whose shim has the DEL. Those before it get calls of their own.
	floor int
	// withoutNetns is set if that DEL's CNI_NETNS does not name the namespace.
	withoutNetns bool
	// podIsDead is the runtime's word that the namespace is no pod's, though it may still be named.
	podIsDead bool
	// since, if set, is when the teardown fell due; maxHold counts from there.
	since time.Time
	// disowned is set by the teardown if the guard had it drop the record with no DEL.
	disowned bool
}

// A teardown is one attempt to undo an attachment.
type teardown struct {
	attachment *attachment
	rec        *state.Record
	why        *reason
	target     *target
	// passed is set once a step has been left behind at which the plain chain would have stopped.
	passed bool
}

// teardown undoes an attachment from its record. Rollback, DEL, GC, release and
// the reaper all end here. On success pin and record are gone; otherwise the
// record says what is still owed, and when to try again.
func (a *attachment) teardown(ctx context.Context, why *reason) error {
	rec := a.rec
	t := &teardown{attachment: a, rec: rec, why: why, target: &target{attachment: a, late: why.occasion > runtimeDel}}
	defer t.target.close()
	found, hurry := rec.State, a.ledger.caller.hurries(rec)
	rec.BeginRemoval(why.cause, cmp.Or(why.since, time.Now()), liveness.Rebooted(rec))

	if liveness.Rebooted(rec) {
		a.ledger.freeEmptyLeases(ctx, rec)
	}

	// One reading of the clock says both that we stop, and that the hold goes on.
	stopped := time.Time{}
	err := t.endInterruptedCall(ctx, found)
	if err == nil {
		t.prepare(found)
		stopped, err = t.undoSteps(ctx, hurry)
		t.forgetCached()
		a.ledger.resetUnmovedDevices(rec)
	}
	if notOurs, is := errors.AsType[notOursError](err); is {
		why.disowned, err = true, a.disown(notOurs.Error())
	} else if err == nil && len(rec.Owed()) > 0 {
		t.target.inspect()
		rec.Pause(found, time.Now())
		a.trySave()
	} else if err == nil {
		a.trySave()
		if err = a.ledger.sendDevicesHome(rec); err == nil || rec.HoldIsOver(time.Now()) {
			err = a.remove(state.Finished)
		}
	}
	if err != nil {
		t.target.inspect() // The owner's DEL may have taken the link.
		a.vacateIfAbandoned()
		a.postpone(err, cmp.Or(stopped, time.Now()))
	}
	t.logMilestone(err)
	return err
}

// endInterruptedCall keeps a process of a killed operation from allocating after the cleanup.
func (t *teardown) endInterruptedCall(ctx context.Context, interrupted state.State) error {
	rec := t.rec
	if rec.Call == nil {
		return nil
	}
	if !liveness.SeesCall(rec) && !rec.HoldIsOver(time.Now()) {
		err := errors.New("an interrupted call may still be running in a PID namespace that cannot be seen from here")
		for _, position := range rec.Owed() {
			rec.HoldBack(position, err)
		}
		return err
	}
	// An orphaned DEL is given longer than an ADD: it may only be waiting for its IPAM's lock.
	grace := delegate.Grace{Idle: time.Second, Total: 5 * time.Second}
	if interrupted == state.Adding {
		grace.Idle = 100 * time.Millisecond
	}
	if deadline, limited := ctx.Deadline(); limited {
		grace.Total = min(grace.Total, time.Until(deadline))
	}
	if err := delegate.Trace(*rec.Call).End(grace); err != nil {
		return fmt.Errorf("an interrupted delegate call: %w", err)
	}
	t.attachment.endCall()
	return nil
}

// prepare brings the record up to date with the namespace and the caller's config.
func (t *teardown) prepare(found state.State) {
	rec := t.rec
	if !rec.OwnerSeen {
		rec.Owner = netconf.LikelyOwner(&rec.Chain)
	}
	t.target.inspect()
	// A new ADD under the key needs the old one's DEL, whoever took its link.
	bypassed := found == state.Attached && rec.LinkLeft && rec.IdleSince.IsZero() && t.why.occasion != runtimeDel
	rec.Bypassed = (rec.Bypassed || bypassed) && (t.why.occasion == unasked || t.why.occasion == release)
	if later := t.why.callerChain; later != nil && len(later.Delegates) > 0 {
		for position := range rec.Steps {
			_, present := netconf.Counterpart(&rec.Chain, position, later)
			rec.Steps[position].Removed = !present
		}
	}
}

// undoSteps goes through the delegates in reverse. It returns when it decided to stop at a failure, if it did.
func (t *teardown) undoSteps(ctx context.Context, hurry bool) (stopped time.Time, unfinished error) {
	rec := t.rec
	for _, position := range slices.Backward(rec.Owed()) {
		if position < t.why.floor && !rec.Steps[t.why.floor].Owed() {
			break
		}
		// One try is enough for the caller's whole pass; the reaper has the rest.
		if step := rec.Steps[position]; rec.Shimmed && t.why.occasion == runtimeDel && step.Removed && step.DelFailures > 0 {
			continue
		}
		if rec.Call != nil || ctx.Err() != nil {
			return time.Now(), cmp.Or(unfinished, context.Cause(ctx))
		}
		err := t.undo(ctx, position, hurry)
		now, step := time.Now(), rec.Steps[position]
		if _, notOurs := errors.AsType[notOursError](err); notOurs {
			return now, err
		}
		if err != nil && step.Removed && rec.HoldIsOver(now) {
			rec.WriteOff(position)
			t.attachment.ledger.warn(rec.Key, "gave up on a delegate that has left the config: %v", err)
		} else if err != nil {
			unfinished = cnierr.Join(unfinished, err)
			if step.Waiting == "" && !t.goesPast(step, now) {
				return now, unfinished
			}
			t.passed = t.passed || step.Waiting == "" && !step.Removed
		}
	}
	return time.Time{}, unfinished
}

// goesPast says whether the earlier delegates get their DEL after this one has failed.
func (t *teardown) goesPast(failed state.Step, now time.Time) bool {
	switch options := t.rec.Options; {
	case failed.Removed || t.rec.HoldIsOver(now):
		return true
	case options.StopOnDelError:
		return false
	case !options.AutoOnDelError || failed.AddUnfinished() || t.why.occasion == release || t.why.podIsDead:
		return true
	}
	netns := t.attachment.ledger.observer().Netns(t.rec)
	return netns == liveness.OnlyPinned || netns == liveness.Lost
}

// isLate reports whether the plain chain would not be sending this DEL now.
func (t *teardown) isLate(position int) bool {
	wentPast := slices.ContainsFunc(t.rec.Steps[:position], func(step state.Step) bool { return step.Stage == state.Deleted })
	return t.why.occasion > runtimeDel || t.why.occasion == runtimeDel && (wentPast || t.passed)
}

// within limits a DEL to less than its timeout, and says why.
func within(ctx context.Context, limit time.Duration, why string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %s, and %s: %w", limit.Round(time.Second), why, context.DeadlineExceeded))
}

// undo gets one delegate's DEL done, and notes how that went.
func (t *teardown) undo(ctx context.Context, position int, hurry bool) error {
	rec := t.rec
	cancel := func() {}
	if hurry {
		ctx, cancel = within(ctx, max(hurriedDel, time.Until(rec.HoldEnds())), "maxHold is over")
	} else if rec.Steps[position].Removed && t.why.occasion == runtimeDel {
		ctx, cancel = within(ctx, settleLimit, "it has left the config")
	}
	defer cancel()
	if position == rec.Owner && slices.Max(rec.Owed()) > position {
		t.attachment.restoreDevices() // What tuning, say, would have put back first.
	}
	began := time.Now()
	err := (&deletion{teardown: t, position: position, late: t.isLate(position)}).run(ctx)
	name := netconf.Describe(position, rec.Chain.Delegates[position])
	if _, notOurs := errors.AsType[notOursError](err); notOurs {
		return err
	}
	if held, is := errors.AsType[heldBackError](err); is {
		rec.HoldBack(position, held)
		return fmt.Errorf("the DEL of %s waits: %w", name, held)
	}
	if rec.EndDel(position, time.Since(began), err); err != nil {
		t.attachment.ledger.store.Count(state.Counters{FailedDELs: 1})
		return fmt.Errorf("%s failed DEL: %w", name, err)
	}
	return nil
}
