package ledger

import (
	"context"
	"fmt"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// settleKey deals with what an ADD found under its own key. It reports whether
// that already answers the ADD; if not, the key is free.
func (r *Request) settleKey(ctx context.Context, a *attachment, netns *pin.Namespace) (repeated bool, err error) {
	switch onAdd(a.found) {
	case addAnew:
		return false, nil
	case addRefuse:
		return false, cnierr.TryAgain(fmt.Errorf("%s has a record that cannot be read: %w", r.Key, a.found.readErr))
	case addAfterPin:
		a.rec = r.recordForPin()
	case addAfterLoss:
		if link, err := netns.LinkIndex(r.Key.IfName); link != 0 || err != nil {
			return false, err
		}
		a.rec = r.newRecord(pin.ID{}, state.Removing, state.Started)
	case addAfterRecord:
	}
	old := a.rec
	r.ensureReaper(old)
	verdict := a.ledger.observer().Judge(old)
	// An ADD into an abandoned namespace names it again.
	if verdict.MayLive() || verdict.Fate == liveness.Abandoned && netns.ID == old.Netns.ID && old.Pinned() {
		link, err := netns.LinkIndex(old.IfName)
		switch {
		case err != nil:
			return false, err
		case netns.ID != old.Netns.ID:
			return false, cnierr.TryAgain(fmt.Errorf("%s is still attached in another namespace (%s); DEL it first", r.Key, verdict.Published().Reason))
		case old.Result == nil || !a.found.hasRecord():
			return false, cnierr.TryAgain(fmt.Errorf("%s is already attached, but its record is damaged; DEL it first", r.Key))
		case !netconf.SameChain(&old.Chain, &r.Config.Chain):
			return false, cnierr.TryAgain(fmt.Errorf("%s is already attached with another config; DEL it first", r.Key))
		case link != 0 || old.Link == 0:
			return true, a.saveAlias(Absolute(r.Netns))
		}
		verdict.Reason = "its interface is gone"
	}
	return false, a.replace(ctx, verdict.Reason)
}

func (a *attachment) saveAlias(path string) error {
	if path == a.rec.Netns.Path {
		return nil
	}
	a.rec.Alias = path
	return cnierr.IO(a.save())
}

// replace tears down the key's earlier attachment, and drops it if waiting cannot help.
func (a *attachment) replace(ctx context.Context, reason string) error {
	old := a.rec
	err := a.teardown(ctx, "a new ADD found that "+reason)
	if err == nil {
		return nil
	}
	// A delegate that fails both ADD and DEL usually has a bad config, which the new ADD may correct.
	owed := old.Owed()
	onlyFailedAddIsOwed := len(owed) == 1 && old.Steps[owed[0]].AddFailed
	if old.Call == nil && ctx.Err() == nil && (old.State == state.Stuck || onlyFailedAddIsOwed) {
		if err = a.drop("a new ADD replaces it"); err == nil {
			return nil
		}
	}
	return cnierr.TryAgain(fmt.Errorf("the earlier %s is still being torn down; try again: %w", old.Key, err))
}

// settleDevices tears down the dead attachments that have rec's devices. It
// returns them and the live ones locked, so that no DEL resets a device while
// our ADD takes it.
func (r *Request) settleDevices(ctx context.Context, rec *state.Record) (locked []*attachment, err error) {
	sharing, err := claims.SharingDevice(r.Config.Store, rec)
	if err != nil {
		r.warn("another attachment may have the same deviceID: %v", err)
	}
	for _, seen := range sharing {
		other, err := r.take(ctx, seen.Name(), func(rec *state.Record) bool { return rec == nil })
		if err != nil {
			return locked, fmt.Errorf("%s has the same deviceID: %w", seen.Key, err)
		}
		if other == nil {
			continue
		}
		if locked = append(locked, other); !other.found.hasRecord() {
			continue
		}
		if verdict := other.ledger.observer().Judge(other.rec); !verdict.MayLive() {
			// If the device is really lost, our own delegate will say so.
			if err := other.teardown(ctx, "its device goes to another pod, and "+verdict.Reason); err != nil {
				r.warn("%s had the same deviceID and is not fully torn down: %v", seen.Key, err)
			}
		}
	}
	return locked, nil
}
