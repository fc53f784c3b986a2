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

// delLimit returns how long each delegate's DEL may take, or 0 for its timeout.
// Past maxHold a runtime must get its answer, however long a delegate hangs.
func (c Caller) delLimit(rec *state.Record) time.Duration {
	if c == Runtime && rec.HoldIsOver(time.Now()) {
		return 5 * time.Second
	}
	return 0
}

// teardown undoes an attachment from its record. Rollback, DEL, GC, release and
// the reaper all end here. On success pin and record are gone; otherwise the
// record says what is still owed, and when to try again.
func (a *attachment) teardown(ctx context.Context, cause string) error {
	found := a.rec.State
	limit := a.ledger.caller.delLimit(a.rec)
	a.rec.BeginRemoval(cause, time.Now(), liveness.Rebooted(a.rec))
	target := &target{attachment: a}
	defer target.close()

	err := a.endInterruptedCall(found)
	for _, position := range slices.Backward(a.rec.Owed()) {
		stop := err != nil && a.rec.Options.StopOnDelError && !a.rec.HoldIsOver(time.Now())
		if stop || a.rec.Call != nil || ctx.Err() != nil {
			err = cmp.Or(err, context.Cause(ctx))
			break
		}
		err = cnierr.Join(err, a.undo(ctx, position, target, limit))
	}
	if err == nil {
		a.trySave()
		err = a.remove(state.Finished)
	}
	if err != nil {
		a.postpone(err)
	}
	return err
}

// endInterruptedCall keeps a process of a killed operation from allocating after the cleanup.
func (a *attachment) endInterruptedCall(interrupted state.State) error {
	if a.rec.Call == nil {
		return nil
	}
	// An orphaned DEL is given longer than an ADD: it may only be waiting for its IPAM's lock.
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
func (a *attachment) undo(ctx context.Context, position int, target *target, limit time.Duration) error {
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %s, and maxHold is over", limit))
		defer cancel()
	}
	began := time.Now()
	err := a.deleteWithFallback(ctx, position, target)
	if a.rec.EndDel(position, time.Since(began), err); err != nil {
		a.ledger.store.Count(state.Counters{FailedDELs: 1})
		return fmt.Errorf("%s failed DEL: %w", netconf.Describe(position, a.rec.Chain.Delegates[position]), err)
	}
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
	if ipam := netconf.IPAMOf(a.rec.Chain.Delegates[position]); ipam != "" && (err == nil || neverWorked) {
		if ipamErr := a.sendDel(ctx, call{position: position, plugin: ipam}); ipamErr != nil {
			return cnierr.Join(err, fmt.Errorf("its IPAM plugin %s: %w", ipam, ipamErr))
		}
	}
	return err
}

// sendDel is the only place where a plugin gets a DEL.
func (a *attachment) sendDel(ctx context.Context, c call) error {
	// A result that does not convert is no reason to keep the address.
	previous, _ := netconf.InVersionOf(&a.rec.Chain, a.rec.Chain.Delegates[c.position], a.rec.Result)
	c.verb, c.extra = "DEL", state.Object{"prevResult": previous}
	_, err := a.ledger.invoke(ctx, a.rec, c, a.runRecorded)
	return err
}
